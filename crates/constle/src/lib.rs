//! constle
