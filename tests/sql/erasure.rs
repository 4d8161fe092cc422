//! After DELETE, OPTIMIZE FULL and VACUUM, the deleted values are in no file.

use std::path::{Path, PathBuf};

use tarsia::Database;
use tarsia_sql::Session;
use tarsia_tests::scripts::lines;

fn files_with(path: &Path, text: &str) -> Vec<PathBuf> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| files_with(&entry.unwrap().path(), text)).collect();
    }
    let has_text = std::fs::read(path).unwrap().windows(text.len()).any(|window| window == text.as_bytes());
    has_text.then(|| path.to_owned()).into_iter().collect()
}

#[tokio::test]
async fn deleted_values_leave_data_statistics_and_logged_statements() {
    let folder = tempfile::tempdir().unwrap();
    let session = Session::new(Database::open(folder.path().to_str().unwrap()).unwrap());
    lines(
        &session,
        "CREATE TABLE people PARTITIONED BY (town) AS SELECT 1 AS id, 'zz-created' AS name, 'here' AS town;
         INSERT INTO people VALUES (2, 'aa-inserted', 'here'), (3, 'mm-stays', 'here'), (4, 'x', 'zz-town'), (5, 'x', 'here');
         UPDATE people SET name = 'zz-patched' WHERE id = 5;
         UPDATE people SET name = 'zz-constant' WHERE town = 'zz-town';
         DELETE FROM people WHERE name IN ('zz-created', 'aa-inserted', 'zz-patched', 'zz-constant')",
    )
    .await;
    let secrets = ["zz-created", "aa-inserted", "zz-patched", "zz-constant", "zz-town"];
    for secret in secrets {
        assert_ne!(files_with(folder.path(), secret), Vec::<PathBuf>::new(), "{secret}");
    }
    lines(&session, "OPTIMIZE people FULL; VACUUM people RETAIN 0 HOURS").await;
    for secret in secrets {
        assert_eq!(files_with(folder.path(), secret), Vec::<PathBuf>::new(), "{secret}");
    }
    assert_eq!(lines(&session, "SELECT * FROM people").await, ["3 mm-stays here"]);
}
