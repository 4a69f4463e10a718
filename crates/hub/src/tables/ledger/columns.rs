//! The ledger's types as columns.

use proxenos_proto::identity::AgentId;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::{Escrow, Movement, Reference};

use super::Kind;
use super::claims::Stage;
use super::clearings::Direction;
use crate::db::{Bind, Column, Param, Value};

macro_rules! words {
    ($($type:ty),*) => {$(
        impl Bind for $type {
            fn bind(&self) -> Param<'_> {
                Param::Text(Some(self.as_str()))
            }
        }

        impl Column for $type {
            fn read(value: Value) -> Option<Self> {
                if let Value::Text(word) = value { word.parse().ok() } else { None }
            }
        }
    )*};
}

words!(Kind, Escrow, Movement, Reference, Stage, Direction);

impl Bind for Usd {
    fn bind(&self) -> Param<'_> {
        Param::Int(self.units().try_into().ok())
    }
}

impl Column for Usd {
    fn read(value: Value) -> Option<Self> {
        Usd::from_units(u64::read(value)?.into())
    }
}

impl Bind for Option<AgentId> {
    fn bind(&self) -> Param<'_> {
        Param::Bytes(self.as_ref().map(|id| id.as_bytes().as_slice()))
    }
}
