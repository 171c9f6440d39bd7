"""What a link scan left."""

HOSTS = ["a", "b", "c", "d"]


def named(result):
    return [(f["topic"], f["ranks"], f["hosts"]) for f in result.records("finding") if f["exit_code"]]


def with_status(result, status):
    return {(int(row["src_rank"]), int(row["dst_rank"])) for row in result.rows if row["status"] == status}


def excluded(result):
    path = result.folder / "bad"
    return path.read_text() if path.exists() else None
