//! Taking back the folders that a failed import made. The engine deletes its files, and the folder
//! of a table that never came to be, but not a new database's folder, or an empty one in a table.

use std::path::{Path, PathBuf};

/// The folders in and above a table's that existed before an import.
pub(crate) struct Folders {
    table: PathBuf,
    existing: Vec<PathBuf>,
}

impl Folders {
    pub fn of(table: PathBuf) -> Self {
        Self { existing: folders_around(&table).collect(), table }
    }

    pub fn restore(&self) {
        for folder in folders_around(&self.table).filter(|folder| !self.existing.contains(folder)) {
            // It fails if another writer has put something there.
            let _ = std::fs::remove_dir(folder);
        }
    }
}

/// Innermost first.
fn folders_around(table: &Path) -> impl Iterator<Item = PathBuf> {
    let inside = table.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    inside.chain(table.ancestors().map(Path::to_owned)).filter(|path| path.is_dir())
}
