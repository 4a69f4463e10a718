//! The fields of a query or of a posted form.

use std::collections::HashMap;
use std::fmt::Display;
use std::str::FromStr;

use proxenos_proto::{Because, Reason, Result};

const HINT: &str = "Go on from the console's overview.";

#[derive(Default)]
pub struct Form(HashMap<String, String>);

impl Form {
    pub fn parse(bytes: &[u8]) -> Form {
        Form(form_urlencoded::parse(bytes).into_owned().collect())
    }

    /// A field that is missing is empty.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.0.get(name).map(|text| text.parse::<T>()).transpose();
        parsed.because(Reason::RequestMalformed, format_args!("`{name}`")).map_err(|error| error.hint(HINT))
    }
}

/// A page's address, relative to any other page's.
pub fn href(page: &str, fields: &[(&str, &str)]) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    format!("./{page}{}{query}", if query.is_empty() { "" } else { "?" })
}
