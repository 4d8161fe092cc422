"""Builds a point-in-time training set, and tags the features that it used.

Usage: python examples/training_set.py DB. Needs NumPy.
"""

import sys

import numpy as np

import tarsia


def main(location: str) -> None:
    db, rng = tarsia.connect(location), np.random.default_rng(0)
    users, days = np.divmod(np.arange(30_000), 30)
    spend = rng.gamma(2, 20, len(users))
    features = db.create_table(
        "features", {"user_id": users, "day": days, "spend": spend}
    )
    features.add_columns({"log_spend": "ln(1 + spend)"}, generated=True)
    labels = {
        "user_id": rng.integers(0, 1000, 5000),
        "day": rng.integers(0, 40, 5000),
        "churned": rng.random(5000) < 0.2,
    }
    db.create_table("labels", labels)

    # The tag outlives VACUUM, so the set can be built again whatever happens to the table.
    features.create_tag("training-v1")
    # Each label gets the newest features that existed on its day, and none from later.
    db.sql("""
        CREATE TABLE training AS
        SELECT l.user_id, l.day AS label_day, f.day AS feature_day, f.log_spend, l.churned
        FROM labels l
        ASOF JOIN features VERSION AS OF 'training-v1' f
          MATCH_CONDITION (l.day >= f.day) ON l.user_id = f.user_id
    """)

    for epoch in range(2):
        scan = db.table("training").scan(
            ["log_spend", "churned"], batch_size=1024, shuffle=True, seed=epoch
        )
        rows = sum(len(batch["churned"]) for batch in scan.to_numpy_batches())
        print(f"epoch {epoch}: {rows} rows")


if __name__ == "__main__":
    main(sys.argv[1])
