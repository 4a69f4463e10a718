//! The tables' own types as columns.

use proxenos_proto::identity::AgentId;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::{Escrow, Movement, Reference};
use proxenos_proto::url::Url;

use super::agents::Standing;
use super::ledger::claims::Stage;
use super::ledger::clearings::Direction;
use super::{incidents, ledger};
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

words!(Standing, incidents::Kind, ledger::Kind, Escrow, Movement, Reference, Stage, Direction);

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

impl Column for Url {
    fn read(value: Value) -> Option<Self> {
        String::read(value)?.parse().ok()
    }
}
