//! What is particular to the SQLite provider: the file, the processes that share it, and its SQL.
#![cfg(test)]

mod clock;
mod damage;
mod file;
mod kv;
mod lost;
mod privacy;
mod processes;
mod queue;
mod support;
mod upgrade;
