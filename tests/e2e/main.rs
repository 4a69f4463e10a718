//! End-to-end tests. Each drives the real binary, in a temporary home, against servers of its own.
//!
//! Run as root, each scenario is played twice: as root, and as an ordinary user. A test that needs
//! something this machine lacks says that it was skipped, or fails if the variable `CI` is set.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod a2a;
mod a2a_guards;
mod a2a_push;
mod a2a_sdks;
mod a2a_through;
mod agentfiles;
mod approvals;
mod approvals_signed;
mod approvals_terminal;
mod backends;
mod backends_a2a;
mod backends_model;
mod backup;
mod backup_tasks;
mod budget;
mod clients;
mod constle_peers;
mod delegation;
mod delegation_inside;
mod demo;
mod denied;
mod direct;
mod egress;
mod endorsements;
mod every_backend;
mod failover;
mod federation;
mod files;
mod git;
mod harness;
mod hub;
mod hub_operation;
mod identities;
mod images;
mod images_engine;
mod isolation;
mod journal;
mod keys;
mod ledger;
mod ledger_check;
mod lifecycle;
mod limits;
mod manual;
mod models;
mod outside;
mod payments;
mod payments_a2a;
mod payments_crashes;
mod payments_mcp;
mod power_cuts;
mod protocol;
mod retention;
mod reviews;
mod settings;
mod socks;
mod store;
mod tasks;
mod tasks_faults;
mod tasks_files;
mod tasks_inbound;
mod tasks_meddling;
mod tasks_node;
mod tasks_receipts;
mod terminal;
mod tools;
mod tools_clients;
mod tools_money;
mod vm_prepare;
mod wiring;
mod witnesses;
