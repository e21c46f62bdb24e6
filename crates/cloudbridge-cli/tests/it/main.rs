//! The binary, run in an empty folder on SQLite.
#![cfg(test)]
#![cfg(unix)]

mod admin;
#[cfg(feature = "aws")]
mod aws_credentials;
mod babelqueue;
mod console;
mod dlq;
mod doctor;
#[cfg(feature = "gcp")]
mod gcp_environment;
mod listen;
mod monitor;
mod objects;
mod secrets;
mod send;
mod signals;
mod streams;
mod support;
mod verify;
