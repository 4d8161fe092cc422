//! The Rust side of `benches/compare/run breadth`, which makes the inputs and checks the results.
//!
//! Given the folder of inputs, it runs each feature that a line of standard input names, on the
//! database `work/db` in that folder. It answers with a line of JSON: `ms` and `answer`, or `error`.

mod features;
mod inputs;

use std::time::Instant;

use inputs::Inputs;
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[tokio::main]
async fn main() -> Result<()> {
    // `cargo bench` passes flags, and no folder.
    let Some(folder) = std::env::args().nth(1).filter(|argument| !argument.starts_with('-')) else {
        eprintln!("Run this benchmark with `benches/compare/run breadth`.");
        return Ok(());
    };
    let inputs = Inputs::read(folder.into())?;
    for feature in std::io::stdin().lines() {
        let (feature, start) = (feature?, Instant::now());
        let outcome = features::run(&feature, &inputs).await;
        let ms = start.elapsed().as_secs_f64() * 1000.0;
        let reply = match outcome {
            Ok(outcome) => json!({ "ms": ms, "answer": outcome.answer() }),
            Err(error) => json!({ "error": error.to_string() }),
        };
        println!("{reply}");
    }
    Ok(())
}
