//! How our types become the three kinds of value that both databases have, and back.

use jiff::Timestamp;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::key::DidKey;
use serde::de::DeserializeOwned;

/// A value on its way in. Even a null has a type, since PostgreSQL needs one.
#[derive(Clone, Copy)]
pub enum Param<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Bytes(Option<&'a [u8]>),
}

/// A value on its way out.
pub enum Value {
    Null,
    Int(i64),
    Text(String),
    Bytes(Vec<u8>),
}

/// A column that holds JSON.
pub struct Json<T>(pub T);

pub trait Bind {
    fn bind(&self) -> Param<'_>;
}

pub trait Column: Sized {
    fn read(value: Value) -> Option<Self>;
}

pub trait Row: Sized {
    fn read(values: Vec<Value>) -> Option<Self>;
}

macro_rules! bind {
    ($($type:ty: $this:ident => $kind:ident($value:expr);)*) => {$(
        impl Bind for $type {
            fn bind(&self) -> Param<'_> {
                let $this = self;
                Param::$kind($value)
            }
        }
    )*};
}

bind! {
    i64: number => Int(Some(*number));
    u32: number => Int(Some((*number).into()));
    u64: number => Int(Some(saturated(*number)));
    usize: number => Int(Some(saturated(*number as u64)));
    Option<u64>: number => Int(number.map(saturated));
    Timestamp: time => Int(Some(time.as_microsecond()));
    Option<String>: text => Text(text.as_deref());
    &[u8]: bytes => Bytes(Some(bytes));
    Vec<u8>: bytes => Bytes(Some(bytes));
    Option<Vec<u8>>: bytes => Bytes(bytes.as_deref());
    AgentId: id => Bytes(Some(id.as_bytes()));
    Id: id => Bytes(Some(&id.0));
}

macro_rules! column {
    ($($type:ty: $kind:ident($value:ident) => $read:expr;)*) => {$(
        impl Column for $type {
            fn read(value: Value) -> Option<Self> {
                if let Value::$kind($value) = value { $read } else { None }
            }
        }
    )*};
}

column! {
    i64: Int(number) => Some(number);
    u32: Int(number) => number.try_into().ok();
    u64: Int(number) => number.try_into().ok();
    Timestamp: Int(number) => Timestamp::from_microsecond(number).ok();
    DidKey: Text(text) => text.parse().ok();
    Vec<u8>: Bytes(bytes) => Some(bytes);
    // Outside text is kept as bytes, since PostgreSQL's text cannot hold every character.
    String: Bytes(bytes) => String::from_utf8(bytes).ok();
    AgentId: Bytes(bytes) => bytes.try_into().ok().map(AgentId::from_bytes);
    Id: Bytes(bytes) => bytes.try_into().ok().map(Id);
}

impl<T: DeserializeOwned> Column for Json<T> {
    fn read(value: Value) -> Option<Self> {
        serde_json::from_slice(&<Vec<u8> as Column>::read(value)?).ok().map(Json)
    }
}

impl<T: Column> Column for Option<T> {
    fn read(value: Value) -> Option<Self> {
        if let Value::Null = value { Some(None) } else { T::read(value).map(Some) }
    }
}

impl<T: Column> Row for T {
    fn read(values: Vec<Value>) -> Option<Self> {
        Column::read(values.into_iter().next()?)
    }
}

macro_rules! rows {
    ($last:ident) => {};
    ($first:ident $($rest:ident)+) => {
        impl<$first: Column, $($rest: Column),+> Row for ($first, $($rest),+) {
            fn read(values: Vec<Value>) -> Option<Self> {
                let mut values = values.into_iter();
                Some((<$first as Column>::read(values.next()?)?, $(<$rest as Column>::read(values.next()?)?),+))
            }
        }
        rows!($($rest)+);
    };
}

rows!(A B C D E F G H I);

fn saturated(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
