//! The section on a device, as it is written.

use proxenos_proto::host::Target;

use super::scalar::Integer;
use super::section::sections;
use super::shape::At;
use crate::VariableName;
use crate::device::{Broker, Format, Number, WordOrder};

sections! {
    /// One value of a Modbus or MQTT device.
    struct Device {
        /// The HOST:PORT of a Modbus TCP device.
        modbus: Option<At<Target>>,
        /// Its unit id, from 0 to 255. Default: 1.
        unit: Option<At<Integer>>,
        /// A register by its number: from 40001 or 400001 a holding register, from 30001 or 300001 an input register.
        register: Option<At<Integer>>,
        /// A holding register by its address, from 0.
        holding: Option<At<Integer>>,
        /// An input register by its address, from 0.
        input: Option<At<Integer>>,
        /// A coil by its address, from 0.
        coil: Option<At<Integer>>,
        /// A discrete input by its address, from 0.
        discrete_input: Option<At<Integer>>,
        /// How the register holds its number. One of 32 bits takes the next register too. Default: u16.
        format: Option<At<Format>>,
        /// Which half of 32 bits is in the first register. Default: high_first.
        word_order: Option<At<WordOrder>>,
        /// What one step of the register stands for, such as 0.1. Default: 1.
        scale: Option<At<Number>>,
        /// An MQTT broker: mqtt://HOST[:PORT], or mqtts:// for TLS.
        mqtt: Option<At<Broker>>,
        /// Where the device publishes its value.
        state_topic: Option<At<String>>,
        /// Where the device takes a new one. Without it, the skill only reads.
        command_topic: Option<At<String>>,
        /// The key of the value, if states and commands are JSON objects.
        field: Option<At<String>>,
        /// The user to log in to the broker as.
        username: Option<At<String>>,
        /// The host's variable that holds that user's password.
        secret_ref: Option<At<VariableName>>,
        /// Whether callers may only read.
        read_only: Option<bool>,
        /// The least that a caller may write.
        min: Option<At<Number>>,
        /// The most that a caller may write.
        max: Option<At<Number>>,
        /// The only values that a caller may write.
        values: Option<At<Vec<String>>>,
    }
}
