"""The public data sets that can be downloaded: their URLs, terms and file layouts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from kithrec.datasets.sampling import MAX_ROWS_PER_USER, SAMPLE_ROWS, sample_ratings

#: The path of each extracted file, by its base name in the archive.
type ExtractedFiles = Mapping[str, Path]
#: By table name, a frame or a file that the reader accepts unchanged.
type ConvertedTables = Mapping[str, pl.DataFrame | Path]
_RESEARCH_TERMS = "For research use. The publisher states no licence."


@dataclass(frozen=True)
class Publication:
    urls: tuple[str, ...]
    terms: str
    citation: str
    convert: Callable[[ExtractedFiles], ConvertedTables]
    #: A download with fewer ratings than this is rejected.
    min_row_count: int

    @property
    def credit(self) -> str:
        return f"{self.terms} {self.citation}"


def _select_files(files: ExtractedFiles, **file_names: str) -> ConvertedTables:
    return {table_name: files[file_name] for table_name, file_name in file_names.items()}


def _convert_matlab(files: ExtractedFiles, missing_user_id: int | None = None) -> ConvertedTables:
    """Convert MATLAB arrays. In the links, ids above `missing_user_id` are incremented by 1."""
    from scipy.io import loadmat

    ratings = loadmat(files["rating.mat"])["rating"].astype(np.int64)
    links = loadmat(files["trustnetwork.mat"])["trustnetwork"].astype(np.int64)
    if missing_user_id is not None:
        links += links > missing_user_id
    rows = pl.DataFrame(ratings[:, :4], ["user", "item", "category", "rating"], orient="row")
    return {
        "ratings": rows.drop("category").filter(pl.col("rating") > 0),
        "links": pl.DataFrame(links[:, :2], ["user", "friend"], orient="row"),
        "items": rows.select("item", "category").unique(maintain_order=True),
    }


def read_movielens_items(files: ExtractedFiles) -> pl.DataFrame:
    """Return the items table that joins MovieLens's `movies.csv` and `links.csv`."""
    movies, ids = (
        pl.read_csv(files[file_name], infer_schema=False, glob=False)
        for file_name in ("movies.csv", "links.csv")
    )
    return movies.join(ids, on="movieId", how="left", maintain_order="left").select(
        item="movieId",
        title="title",
        category=pl.col("genres").replace("(no genres listed)", None),
        year=pl.col("title").str.extract(r"\((\d{4})\)\s*$"),
        imdb="tt" + pl.col("imdbId").str.zfill(7),
    )


def _convert_movielens(files: ExtractedFiles) -> ConvertedTables:
    schema = pl.Schema({"user": pl.Int32, "item": pl.Int32, "rating": pl.Float32, "time": pl.Int64})
    ratings = sample_ratings(
        pl.scan_csv(files["ratings.csv"], schema=schema, has_header=False, skip_rows=1, glob=False)
    )
    is_rated = pl.col("item").is_in(ratings["item"].unique().cast(pl.String).implode())
    return {"ratings": ratings, "items": read_movielens_items(files).filter(is_rated)}


_TANG_CITATION = (
    "Tang, Gao and Liu (2012). mTrust: discerning multi-faceted trust in a connected world. WSDM."
)
_PREFERRED_AI_URL = "https://static.preferred.ai/cornac/datasets/epinions"
_GROUPLENS_URL = "https://files.grouplens.org/datasets"
_MOVIELENS_TERMS_AND_CITATION = (
    "MovieLens is for research and other non-commercial use, with credit to GroupLens, whose "
    "permission any commercial use needs. See its README.",
    "Harper and Konstan (2015). The MovieLens datasets: history and context. ACM TiiS 5(4).",
)

PUBLICATIONS = {
    "filmtrust": Publication(
        ("https://guoguibing.github.io/librec/datasets/filmtrust.zip",),
        _RESEARCH_TERMS,
        "Guo, Zhang and Yorke-Smith (2013). "
        "A novel Bayesian similarity measure for recommender systems. IJCAI.",
        partial(_select_files, ratings="ratings.txt", links="trust.txt"),
        35_000,
    ),
    "epinions-massa": Publication(
        (f"{_PREFERRED_AI_URL}/ratings_data.zip", f"{_PREFERRED_AI_URL}/trust_data.zip"),
        _RESEARCH_TERMS,
        "Massa and Avesani (2007). Trust-aware recommender systems. RecSys.",
        partial(_select_files, ratings="ratings_data.txt", links="trust_data.txt"),
        660_000,
    ),
    "epinions": Publication(
        ("https://www.cse.msu.edu/~tangjili/datasetcode/epinions.zip",),
        _RESEARCH_TERMS,
        _TANG_CITATION,
        # In the published trust file, ids above 2807 are one lower than in the ratings.
        partial(_convert_matlab, missing_user_id=2807),
        550_000,
    ),
    "ciao": Publication(
        ("https://www.cse.msu.edu/~tangjili/datasetcode/ciao.zip",),
        _RESEARCH_TERMS,
        _TANG_CITATION,
        _convert_matlab,
        280_000,
    ),
    "lastfm": Publication(
        (f"{_GROUPLENS_URL}/hetrec2011/hetrec2011-lastfm-2k.zip",),
        "Non-commercial use only, with credit to Last.fm (www.last.fm). See its README.",
        "Cantador, Brusilovsky and Kuflik (2011). Second workshop on information heterogeneity and "
        "fusion in recommender systems (HetRec 2011). RecSys.",
        partial(
            _select_files, ratings="user_artists.dat", links="user_friends.dat", items="artists.dat"
        ),
        92_000,
    ),
    "movielens": Publication(
        (f"{_GROUPLENS_URL}/movielens/ml-latest-small.zip",),
        *_MOVIELENS_TERMS_AND_CITATION,
        _convert_movielens,
        100_000,
    ),
    "movielens-32m": Publication(
        (f"{_GROUPLENS_URL}/movielens/ml-32m.zip",),
        *_MOVIELENS_TERMS_AND_CITATION,
        _convert_movielens,
        SAMPLE_ROWS - MAX_ROWS_PER_USER,
    ),
}
