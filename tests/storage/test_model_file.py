import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import kithrec
from kithrec.errors import ModelFileError
from kithrec.models import MODELS
from kithrec.rooms.session import RoomSession
from kithrec.storage import model_file as storage
from kithrec.storage.store_schema import VERSION
from tests.formats.make import compute_sample_lists
from tests.helpers import fit_demo_model, fit_quickly, parse_dataset

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture
def model():
    return fit_quickly(parse_dataset("u a 5, u b 1, v a 4, v c 2", "u v"), "als", factors=2)


SAMPLES = sorted(FORMATS.glob("*/*.kith"))


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_released_file_opens_and_gives_its_lists_if_its_model_is_unchanged(path, caplog):
    expected = json.loads(path.with_name("lists.json").read_text())[path.stem]
    model = kithrec.load(path)
    if storage.read_model(path).is_fitted:
        assert compute_sample_lists(model) == expected
    else:
        assert "kithrec upgrade" in caplog.text
        fresh = kithrec.fit(model.data, path.stem, **model.engine.describe_model()["options"])
        assert compute_sample_lists(model) == compute_sample_lists(fresh)


def test_the_present_formats_have_samples():
    assert {path.stem for path in SAMPLES if path.parent.name == str(storage.FORMAT)} == {*MODELS}
    assert (FORMATS / "stores" / str(VERSION)).is_dir()


@pytest.mark.parametrize("sample", sorted(FORMATS.glob("stores/*")), ids=lambda path: path.name)
def test_every_released_store_opens_whole(sample, tmp_path):
    shutil.copytree(sample, tmp_path, dirs_exist_ok=True)
    model, store = tmp_path / "live.kith", tmp_path / "events.db"
    with kithrec.Live(model, store) as live:
        view = RoomSession(live, (sample / "key").read_text().strip()).get_view()
        assert live.add_events([{"user": "gone", "item": "a"}]).stored == 0
    assert (view.name, view.me.name, view.me.vetoes_left) == ("Sample night", "ana", 2)
    assert (view.to_rate.item, view.to_rate.my_stars) == ("d", 2)
    assert {entry.item: entry.has_my_vote for entry in view.shortlist} == {"e": True, "f": False}
    refitted = kithrec.fit(
        parse_dataset("gone a 3, cy a 5"), "popular", store=store, replaces=model
    )
    tables = refitted.data.tables()
    assert sorted(tables.ratings["user", "item", "rating"].rows()) == [
        ("ana", "d", 2),
        ("ana", "folded", 4),
        ("ben", "b", None),
        ("cy", "a", 5),
    ]
    assert (tables.links.rows(), tables.items.rows()) == (
        [("ana", "ben", 1)],
        [("folded", "Folded In")],
    )


def test_format_1_keeps_all_of_its_data():
    """The file holds a rating given twice, three plays without a rating, and an undated rating."""
    model = kithrec.load(FORMATS / "repeats-1.kith")
    history = model.data.history
    assert np.array_equal(history.rows.values, [2, np.nan, 4], equal_nan=True)
    assert history.counts.tolist() == [2, 3, 1]
    assert np.array_equal(history.times, [20, 7, np.nan], equal_nan=True)
    assert (model.data.scale.unrated, model.data.reading.mutual_links) == (0, True)
    assert model.data.tables().links.rows() == [("u", "v", 2), ("v", "u", 2)]
    assert model.data.catalogue.columns == {"other:year": ["1999", None], "title": ["A", None]}


def test_upgrade_saves_the_present_format_once(run_cli, tmp_path, caplog):
    path = shutil.copy(FORMATS / "1" / "listso.kith", tmp_path)
    before = compute_sample_lists(kithrec.load(path))
    assert "Upgraded" in run_cli("upgrade", path)[2]
    assert storage.read_model(path).is_current
    assert compute_sample_lists(kithrec.load(path)) == before
    assert "up to date" in run_cli("upgrade", path)[2]


def test_a_file_of_another_revision_is_fitted_again(model, tmp_path, monkeypatch, caplog):
    expected = model.recommend_users()
    with monkeypatch.context() as patch:
        patch.setattr(type(model.model), "revision", 99)
        patch.setattr(model.model, "state", {"unheard of": np.zeros(1, np.float32)})
        model.save(tmp_path / "m.kith")
    assert kithrec.load(tmp_path / "m.kith").recommend_users().equals(expected)
    assert "fitted again" in caplog.text


def test_it_is_a_safetensors_file(model, tmp_path):
    model.save(tmp_path / "m.kith")
    assert (load_file(tmp_path / "m.kith")["model/users/"] == model.model.state["users"]).all()


def test_damage_anywhere_is_refused_or_harmless(model, tmp_path):
    path = tmp_path / "m.kith"
    model.save(path)
    content, refusal_count = path.read_bytes(), 0
    bit_flips = [
        content[:index] + bytes([byte ^ 1 << index % 8]) + content[index + 1 :]
        for index, byte in enumerate(content)
    ]
    for damaged in bit_flips + [content[:length] for length in range(0, len(content), 7)]:
        path.write_bytes(damaged)
        try:
            loaded = kithrec.load(path, mapped=refusal_count % 2 == 0)
        except ModelFileError:
            refusal_count += 1
        else:
            assert loaded.recommend_users().equals(model.recommend_users())
    assert refusal_count > len(content)


def test_a_negative_seed_is_damage(model, tmp_path):
    model.model.seed = -1
    model.save(tmp_path / "m.kith")
    with pytest.raises(ModelFileError, match="damaged"):
        kithrec.load(tmp_path / "m.kith")


def test_a_newer_format_says_so(model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT", storage.FORMAT + 1)
        model.save(tmp_path / "m.kith")
    with pytest.raises(ModelFileError, match="Upgrade kithrec"):
        kithrec.load(tmp_path / "m.kith")


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("collaborative.head", lambda good: good + 10**6),
        ("collaborative.head_slots", lambda good: good + 10**6),
        ("collaborative.fans", lambda good: good._replace(columns=good.columns + 10**6)),
        ("collaborative.ease", lambda good: good[:-1]),
        ("sequence.graphs", lambda good: good._replace(starts=good.starts[:-1])),
        ("signals", lambda good: good * 0),
        ("networks", lambda good: good * np.nan),
    ],
)
def test_bad_arrays_under_a_good_checksum_never_reach_a_kernel(tmp_path, name, corrupt):
    blend = fit_demo_model("blend").model
    model = kithrec.Recommender(blend.replace_data(blend.data))
    model.model.state = blend.state | {name: corrupt(blend.state[name])}
    model.save(tmp_path / "m.kith")
    with pytest.raises(ModelFileError, match="damaged"):
        kithrec.load(tmp_path / "m.kith")


def test_a_file_in_the_home_directory_keeps_its_permissions(model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / "m.kith"
    model.save("~/m.kith")
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o640)
    assert kithrec.update("~/m.kith", forget_users=["u"]).data.user_count == 1
    assert path.stat().st_mode & 0o777 == 0o640
    assert (tmp_path / ".m.kith.lock").stat().st_mode & 0o777 == 0o666
