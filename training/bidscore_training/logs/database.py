"""Opens DuckDB in this process, and evaluates SQL expressions over Arrow tables."""

from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

Database = duckdb.DuckDBPyConnection


def connect(**config: str) -> Database:
    """Open a database in memory that prints and downloads nothing."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False, **config})
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    return database


def evaluate(
    database: Database, table: pa.Table, select: str, source: str = "block", parameters: Any = None
) -> pa.Table:
    """Evaluate a SELECT list for each row of a table, and give the results in the table's order.

    The table is named `block`. `source` may be a subquery of it, which must pass on the column `row_index`.
    """
    database.register("block", table.append_column("row_index", [np.arange(len(table))]))
    result = database.sql(f"SELECT {select}, row_index FROM {source}", params=parameters).to_arrow_table()
    database.unregister("block")
    # DuckDB's threads shuffle the rows. This undoes that faster than a sort would.
    order = np.empty(len(result), np.int64)
    order[np.asarray(result["row_index"])] = np.arange(len(result))
    return result.drop_columns("row_index").take(order)
