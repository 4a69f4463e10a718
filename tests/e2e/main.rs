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
mod ask;
mod backends;
mod backends_a2a;
mod backends_model;
mod backup;
mod backup_tasks;
mod budget;
mod changes;
mod clients;
#[cfg(feature = "console")]
mod console;
#[cfg(feature = "console")]
mod console_browser;
mod constle_peers;
mod delegation;
mod delegation_inside;
mod demo;
mod denied;
#[cfg(feature = "devices")]
mod devices;
#[cfg(feature = "devices")]
mod devices_mqtt;
mod direct;
mod docker;
mod doctor;
mod egress;
mod endorsements;
mod every_backend;
mod failover;
mod federation;
mod files;
mod fixtures;
mod git;
mod git_meanwhile;
mod git_staged;
mod harness;
mod hub;
mod hub_operation;
mod hub_pages;
mod identities;
mod images;
mod images_engine;
mod inspection;
mod isolation;
mod journal;
mod keys;
mod learn;
mod ledger;
mod ledger_check;
mod lifecycle;
mod limits;
mod manual;
mod microvm;
mod models;
mod outside;
mod payments;
mod payments_a2a;
mod payments_crashes;
mod payments_mcp;
mod power_cuts;
mod presets;
mod protocol;
mod retention;
mod reviews;
mod settings;
mod soak;
mod socks;
mod ssh_agent;
mod store;
mod tasks;
mod tasks_faults;
mod tasks_files;
mod tasks_inbound;
mod tasks_meddling;
mod tasks_node;
mod tasks_receipts;
mod telemetry;
mod terminal;
mod tools;
mod tools_clients;
mod tools_money;
mod vm_prepare;
mod wiring;
mod witnesses;
