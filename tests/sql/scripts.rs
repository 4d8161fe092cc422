//! Every script in `scripts/`, in each configuration that must not change its results.

use std::sync::Arc;

use tarsia::store::{Disk, Objects};
use tarsia_tests::scripts::{Setup, run_all};

async fn run_on_disk(setup: Setup) {
    let folder = tempfile::tempdir().unwrap();
    run_all(setup, |number| Arc::new(Disk::new(folder.path().join(number.to_string())).unwrap())).await;
}

async fn run_in_memory(setup: Setup) {
    run_all(setup, |_| Arc::new(Objects::new(Arc::new(object_store::memory::InMemory::new()), "db".into())))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_disk() {
    run_on_disk(Setup::default()).await;
}

#[tokio::test]
async fn in_memory() {
    run_in_memory(Setup::default()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_tiny_segments() {
    run_in_memory(Setup { tiny: true, ..Setup::default() }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn reopened_after_each_statement() {
    run_on_disk(Setup { tiny: true, reopen: true, ..Setup::default() }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_maintenance_after_each_statement_on_disk() {
    run_on_disk(Setup { maintain: true, ..Setup::default() }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_maintenance_after_each_statement_in_memory() {
    run_in_memory(Setup { tiny: true, maintain: true, ..Setup::default() }).await;
}
