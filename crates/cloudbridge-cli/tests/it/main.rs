//! The binary, run in an empty folder on SQLite.
#![cfg(test)]
#![cfg(unix)]

mod admin;
#[cfg(feature = "aws")]
mod aws_credentials;
mod babelqueue;
#[cfg(feature = "gcp")]
mod gcp_environment;
mod listen;
mod objects;
mod secrets;
mod send;
mod signals;
mod streams;
mod support;
