from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from c2f_jax.data.output_plan import OutputPlan
from c2f_jax.data.outputs import Origin
from c2f_jax.errors import InputError
from c2f_jax.io.files import find_images, parse_local_path, write_atomically


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(name)


def write_outputs(source, output, count=1):
    """Writes `count` results for each input as a command would, and returns their names."""
    plan, names = OutputPlan("sketch", source, output), []
    for file in plan.inputs:
        for path in plan.reserve_paths(file, count):
            plan.get_origin(file).write_image(path, np.zeros((1, 1)))
            names.append(path.relative_to(output).as_posix())
    return names


def test_only_images_are_found(tmp_path):
    images = ["A.JPG", "b/c d.e.HEIC", "b/d.HIF", "b/照片.png"]
    ignored = ["Thumbs.db", ".DS_Store", "._A.JPG", ".git/x.png", "x.eps", "contact-sheet-2.jpg"]
    create_files(tmp_path, *images, *ignored)
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / name for name in images]


def test_shared_stems_keep_their_extensions(tmp_path):
    create_files(tmp_path / "in", "A.png", "a.jpg", "b.1.jpg", "c/a.jpg")
    expected = ["A.png.png", "a.jpg.png", "b.1.png", "c/a.png"]
    assert write_outputs(tmp_path / "in", tmp_path / "out") == expected


def test_shared_stems_do_not_collide_between_runs(tmp_path):
    create_files(tmp_path, "a.jpg", "a.png", "a-2.jpg")
    assert write_outputs(tmp_path / "a-2.jpg", tmp_path / "out") == ["a-2.png"]
    assert write_outputs(tmp_path / "a.jpg", tmp_path / "out", 2) == ["a.png", "a.jpg-2.png"]
    assert write_outputs(tmp_path / "a.png", tmp_path / "out") == ["a.png.png"]


def test_sibling_image_is_not_overwritten(tmp_path):
    create_files(tmp_path, "a.jpg", "a.png")
    assert write_outputs(tmp_path / "a.jpg", tmp_path) == ["a.jpg.png"]
    assert (tmp_path / "a.png").read_text() == "a.png"


def test_numbered_output_avoids_another_inputs_name(tmp_path):
    create_files(tmp_path / "in", "a.jpg", "a-2.jpg")
    names = ["a-2.png", "a-2-2.png", "a-2-3.png", "a.png", "a.jpg-2.png", "a-3.png"]
    assert write_outputs(tmp_path / "in", tmp_path / "out", 3) == names


@pytest.mark.parametrize("output", ["out", "."])
def test_results_inside_the_input_are_not_read_again(tmp_path, output):
    create_files(tmp_path, "a.jpg", "b/c.jpg")
    names = ["a.png", "a-2.png", "b/c.png", "b/c-2.png"]
    assert [write_outputs(tmp_path, tmp_path / output, 2) for _ in range(3)] == [names] * 3


def test_an_input_is_never_replaced(tmp_path):
    create_files(tmp_path, "in/a.jpg", "in/old/a.png", "link/keep")
    (tmp_path / "link" / "a.png").symlink_to(tmp_path / "in/old/a.png")
    for source, output in (("in", "in/old"), ("in/old/a.png", "in/old"), ("in/old", "link")):
        with pytest.raises(InputError, match="would be overwritten"):
            write_outputs(tmp_path / source, tmp_path / output)


def test_random_names_never_collide_or_overwrite(tmp_path):
    rng = np.random.default_rng(0)
    pool = [f"{s}.{e}" for s in ("a", "a-2", "a.jpg", "a.jpg-2", "o/a") for e in ("jpg", "png")]
    success_count = 0
    for iteration in range(150):
        directory, names = tmp_path / str(iteration), rng.choice(pool, 3, replace=False).tolist()
        create_files(directory, *names)
        source = directory / rng.choice([".", names[0]])
        output = directory / rng.choice([".", "o", "p"])
        try:
            results = write_outputs(source, output, 3)
        except InputError:
            results = []
        success_count += bool(results)
        assert len(set(results)) == len(results)
        assert [(directory / name).read_bytes() for name in names] == [n.encode() for n in names]
    assert success_count > 75


def test_a_failed_write_leaves_the_old_file(tmp_path):
    create_files(tmp_path, "a.txt")

    def interrupt_write():
        with write_atomically(tmp_path / "a.txt") as temporary:
            temporary.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupt_write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["a.txt"]


def test_output_of_another_input_with_the_same_name_is_kept(tmp_path):
    create_files(tmp_path, "A/x.jpg", "B/x.jpg")
    assert write_outputs(tmp_path / "B", tmp_path / "out", 2) == ["x.png", "x-2.png"]
    with pytest.raises(InputError, match=r"x\.png would be overwritten"):
        write_outputs(tmp_path / "A", tmp_path / "out")


def test_only_the_same_origin_overwrites_an_unedited_file(tmp_path):
    path = tmp_path / "scores.csv"
    origin = Origin.from_paths("evaluate", tmp_path, tmp_path / "data")
    origin.write_text(path, "first")
    origin.write_text(path, "second")
    other_input = Origin.from_paths("evaluate", tmp_path, tmp_path / "other")
    for other in (Origin("score", origin.source), other_input):
        with pytest.raises(InputError, match="would be overwritten"):
            other.write_text(path, "other")
    assert (path.read_text(), len(list(tmp_path.iterdir()))) == ("second", 2)
    path.write_text("with my notes")
    with pytest.raises(InputError, match="would be overwritten"):
        origin.write_text(path, "third")


def test_exactly_one_racing_writer_succeeds(tmp_path):
    def write_job(job):
        try:
            Origin("evaluate", job[1]).write_text(tmp_path / job[0], job[1])
        except InputError:
            return None
        return job

    with ThreadPoolExecutor(2) as pool:
        winners = list(
            filter(None, pool.map(write_job, [(str(n), j) for n in range(100) for j in "ab"]))
        )
    assert len(winners) == 100
    assert all((tmp_path / name).read_text() == job for name, job in winners)


def test_a_full_disk_names_the_file(tmp_path):
    with pytest.raises(InputError, match=r"a\.txt.*No space"), write_atomically(tmp_path / "a.txt"):
        raise OSError(28, "No space left on device")


@pytest.mark.parametrize("name", ["gs://bucket/write_outputs", "s3://bucket", "/gs/bucket"])
def test_bucket_address_is_rejected_as_a_local_path(name):
    with pytest.raises(InputError, match="bucket"):
        parse_local_path(name)
