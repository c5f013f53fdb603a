import http.server
import io
import ssl
import threading
import urllib.request
import zipfile
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest
import truststore
from scipy.io import savemat

import kithrec
from kithrec.datasets import fetch, sampling
from kithrec.datasets.publishers import PUBLICATIONS


def create_zip(**files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(f"../directory/{'.'.join(name.rsplit('_', 1))}", data)
    return content.getvalue()


def create_matlab_file(name, rows):
    content = io.BytesIO()
    savemat(content, {name: np.array(rows)})
    return content.getvalue()


def create_review_archive(second_user):
    ratings = create_matlab_file("rating", [[1, 7, 3, 5, 0], [second_user, 7, 3, 2, 0]])
    return create_zip(
        rating_mat=ratings, trustnetwork_mat=create_matlab_file("trustnetwork", [[1, 3000]])
    )


#: Synthetic archives with the publishers' layouts.
ARCHIVES = {
    "filmtrust.zip": create_zip(ratings_txt="1 1 2\n2 1 4\n", trust_txt="1 2 1\n"),
    "ratings_data.zip": create_zip(ratings_data_txt="1 100 4\n2 100 5\n"),
    "trust_data.zip": create_zip(trust_data_txt=" 1 2 1\n"),
    "ciao.zip": create_review_archive(3000),
    "epinions.zip": create_review_archive(3001),
    "hetrec2011-lastfm-2k.zip": create_zip(
        user_artists_dat="userID\tartistID\tweight\n1\t5\t90\n2\t5\t7\n",
        user_friends_dat="userID\tfriendID\n1\t2\n",
        artists_dat="id\tname\turl\n5\tX\ty\n",
    ),
    "ml-latest-small.zip": create_zip(
        ratings_csv="userId,movieId,rating,timestamp\n1,1,4.0,9\n2,1,2.5,9\n",
        movies_csv="movieId,title,genres\n1,X,A|B\n",
        links_csv="movieId,imdbId,tmdbId\n1,0114709,862\n",
        README_txt="The terms.",
    ),
}
ARCHIVES["ml-32m.zip"] = ARCHIVES["ml-latest-small.zip"]


@pytest.fixture
def mirror(tmp_path):
    directory = tmp_path / "mirror"
    directory.mkdir()
    for name, content in ARCHIVES.items():
        (directory / name).write_bytes(content)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", PUBLICATIONS)
def test_each_dataset_is_downloaded_with_its_terms(run_cli, mirror, tmp_path, monkeypatch, name):
    monkeypatch.setitem(PUBLICATIONS, name, replace(PUBLICATIONS[name], min_row_count=2))
    status, output, messages = run_cli(
        "fetch", name, "--to", tmp_path / "cache", "--mirror", mirror
    )
    assert (status, output.strip()) == (0, str(tmp_path / "cache" / name))
    assert PUBLICATIONS[name].citation in messages
    paths = {path.stem: path for path in (tmp_path / "cache" / name).iterdir()}
    data = kithrec.Dataset.load(paths["ratings"], links=paths.get("links"))
    assert (data.row_count, data.user_count) == (2, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ARCHIVES["filmtrust.zip"], "Only 2 rows"),
        (ARCHIVES["filmtrust.zip"][:-9], "is not the"),
        (b"<html>", "is not the"),
        (None, "404"),
    ],
    ids=["too few rows", "truncated", "html", "missing"],
)
def test_failed_download_leaves_no_files(run_cli, mirror, tmp_path, content, message):
    archive_path = tmp_path / "mirror" / "filmtrust.zip"
    archive_path.unlink() if content is None else archive_path.write_bytes(content)
    status, _, messages = run_cli(
        "fetch", "filmtrust", "--to", tmp_path / "cache", "--mirror", mirror
    )
    assert status == 2
    assert message in messages
    assert not list(tmp_path.glob("cache/*"))


def test_local_mirror_preserves_imdb_ids_and_readme(run_cli, mirror, tmp_path, monkeypatch):
    name = "movielens-32m"
    monkeypatch.setitem(PUBLICATIONS, name, replace(PUBLICATIONS[name], min_row_count=2))
    assert run_cli("fetch", name, "--to", tmp_path, "--mirror", tmp_path / "mirror")[0] == 0
    assert pl.read_csv(tmp_path / name / "items.csv")["imdb"].to_list() == ["tt0114709"]
    assert (tmp_path / name / "README").read_text() == "The terms."


def test_movielens_is_sampled_by_user(mirror, tmp_path, monkeypatch):
    monkeypatch.setitem(
        PUBLICATIONS, "movielens", replace(PUBLICATIONS["movielens"], min_row_count=1)
    )
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 1)
    directory = fetch.fetch_dataset("movielens", tmp_path / "cache [1]", mirror)
    assert pl.read_csv(directory / "ratings.csv", glob=False).rows() == [(2, 1, 2.5, 9)]


@pytest.mark.parametrize("limit", ["MAX_DOWNLOAD_BYTES", "MAX_EXTRACTED_BYTES"])
def test_oversized_archive_is_rejected(mirror, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(fetch, limit, 10)
    with pytest.raises(kithrec.KithrecError, match=r"than .*0 MB"):
        fetch.fetch_dataset("filmtrust", tmp_path / "cache", mirror)
    assert not list(tmp_path.glob("cache/*"))


def test_download_verifies_with_the_system_trust_store(mirror, tmp_path, monkeypatch):
    urlopen = Mock(wraps=urllib.request.urlopen)
    monkeypatch.setattr(urllib.request, "urlopen", urlopen)
    with pytest.raises(kithrec.KithrecError, match="Only 2 rows"):
        fetch.fetch_dataset("filmtrust", tmp_path / "cache", mirror)
    context = urlopen.call_args.kwargs["context"]
    assert isinstance(context, truststore.SSLContext)
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)
