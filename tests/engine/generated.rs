//! Generated columns: their conflicts in both commit orders, and what they refuse.

use tarsia::{Change, Database, ErrorKind, Filter, NewColumn, Optimize, Options, Result, Transaction, col};
use tarsia_tests::compiler::generation;

use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Write {
    Append,
    Set(&'static str),
    AddGenerated,
    SetExpression,
}
use Write::*;

impl Write {
    async fn stage(self, txn: &mut Transaction) -> Result<()> {
        match self {
            Append => txn.append(batch([("id", ints([9])), ("a", ints([9])), ("b", ints([9]))])).await,
            Set(name) => txn.update(&[(name, constant(20))], &col("id").eq(1)).await,
            AddGenerated => {
                let column = NewColumn::new("h", arrow::datatypes::DataType::Int64);
                txn.add_generated_column(&column, &generation(1, &["g"])).await
            }
            SetExpression => txn.set_expression("g", &generation(5, &["a", "b"])).await,
        }
    }
}

/// With `g = a + b`.
async fn fixture() -> Fixture {
    let rows = batch([("id", ints(0..3)), ("a", ints(0..3)), ("b", ints(0..3))]);
    let fixture = Fixture::with(rows, &[], Options::default()).await;
    let column = NewColumn::new("g", arrow::datatypes::DataType::Int64);
    commit!(fixture.table, add_generated_column(&column, &generation(0, &["a", "b"]))).unwrap();
    fixture
}

#[tokio::test]
async fn a_write_that_would_leave_a_stale_value_conflicts_and_is_right_when_run_again() {
    let cases: [(_, _, _, &[i64]); 5] = [
        (AddGenerated, Append, "h", &[1, 3, 5, 19]),
        (AddGenerated, Set("a"), "h", &[1, 22, 5]),
        (SetExpression, Append, "g", &[5, 7, 9, 23]),
        (SetExpression, Set("a"), "g", &[5, 26, 9]),
        (Set("a"), Set("b"), "g", &[0, 40, 4]),
    ];
    for (one, other, name, expected) in cases {
        for (winner, loser) in [(one, other), (other, one)] {
            let (fixture, case) = (fixture().await, format!("{loser:?} after {winner:?}"));
            let table = &fixture.table;
            let run = |write: Write| {
                table.transact(move |mut txn| async move { write.stage(&mut txn).await.map(|()| txn) })
            };
            let mut txn = table.begin().await.unwrap();
            loser.stage(&mut txn).await.unwrap();
            run(winner).await.unwrap();
            assert_eq!(txn.commit().await.expect_err(&case).kind(), ErrorKind::Conflict, "{case}");
            run(loser).await.unwrap();
            assert_eq!(numbers(fixture.reopened().await, name).await, expected, "{case}");
        }
    }
}

#[tokio::test]
async fn an_append_and_an_update_of_an_input_both_commit() {
    for order in [[Append, Set("a")], [Set("a"), Append]] {
        let (fixture, mut staged) = (fixture().await, Vec::new());
        for write in order {
            let mut txn = fixture.table.begin().await.unwrap();
            write.stage(&mut txn).await.unwrap();
            staged.push(txn);
        }
        for txn in staged {
            txn.commit().await.unwrap();
        }
        assert_eq!(numbers(fixture.scan().await, "g").await, [0, 21, 4, 18]);
    }
}

#[tokio::test]
async fn without_a_compiler_only_writes_that_need_none_are_made() {
    let fixture = fixture().await;
    let table = Database::new(fixture.storage.clone()).table("t").await.unwrap();
    for write in [Append, Set("a"), AddGenerated, SetExpression] {
        let error = write.stage(&mut table.begin().await.unwrap()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported, "{write:?}: {error}");
    }
    let change = Change::update(addresses(fixture.scan().await).await, batch([("b", ints(0..3))]));
    assert_eq!(table.change_rows(&[change]).await.unwrap_err().kind(), ErrorKind::Unsupported);
    table.update(&[("id", constant(7))], &col("id").eq(0)).await.unwrap();
    table.delete(&col("id").eq(1)).await.unwrap();
    commit!(table, optimize(Optimize::Full, &Filter::ALL, None)).unwrap();
    assert_eq!(numbers(fixture.scan().await, "g").await, [0, 4]);
}

#[tokio::test]
async fn cycles_and_given_values_are_refused() {
    let mut txn = fixture().await.table.begin().await.unwrap();
    AddGenerated.stage(&mut txn).await.unwrap();
    for input in ["g", "h"] {
        let error = txn.set_expression("g", &generation(0, &[input])).await.unwrap_err();
        assert!(error.to_string().contains("depend on itself"), "{error}");
    }
    assert!(Set("g").stage(&mut txn).await.unwrap_err().to_string().contains("is generated"));
}
