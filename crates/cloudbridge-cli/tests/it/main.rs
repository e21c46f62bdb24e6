//! The binary, run in an empty folder on SQLite.
#![cfg(test)]
#![cfg(unix)]

mod admin;
#[cfg(feature = "aws")]
mod aws_credentials;
mod babelqueue;
mod configuration;
mod console;
mod dlq;
mod doctor;
mod escaping;
#[cfg(feature = "gcp")]
mod gcp_environment;
mod handover;
mod listen;
mod monitor;
mod objects;
mod older_schema;
mod pipes;
mod secrets;
mod send;
mod signals;
#[cfg(feature = "aws")]
mod spring_regions;
mod streams;
mod support;
mod verify;
mod wrong_folder;
