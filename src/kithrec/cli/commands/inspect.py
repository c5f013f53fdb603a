"""The `inspect` command."""

from kithrec.cli.data_flags import BackgroundFlags, DataFlags
from kithrec.cli.flags import RatingsFiles
from kithrec.cli.terminal import escape_controls


def inspect(ratings: RatingsFiles = None, *, data: DataFlags, background: BackgroundFlags) -> None:
    """Show the inferred columns, summary statistics and dropped rows of the source tables."""
    from kithrec.data.analysis.summary import summarise_dataset

    dataset = data.load_dataset(ratings, background)
    summary = [
        *(("Columns", columns) for columns in dataset.columns),
        *summarise_dataset(dataset).items(),
    ]
    for label, description in summary:
        print(f"{label:<14}{escape_controls(description)}")
    for note in dataset.notes or ["No rows were dropped."]:
        print(f"{'Note':<14}{escape_controls(note)}")
