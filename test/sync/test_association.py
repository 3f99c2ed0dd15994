"""TUM's association rule, against its published lists and against trying every pair."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.running import cli, error_line

from mvsec_bridge import BridgeError, associate
from mvsec_bridge.model.settings import seconds_to_ns
from mvsec_bridge.sources.folders.associate import associated_lines
from mvsec_bridge.sync.association import pair_stamps


def all_pairs(first, second, offset, limit):
    first, second, pairs = set(first), set(second), []
    near = [(d, a, b) for a in first for b in second if (d := abs(a - (b + offset))) < limit]
    for _, a, b in sorted(near):
        if a in first and b in second:
            first.remove(a)
            second.remove(b)
            pairs.append((a, b))
    return sorted(pairs)


def write(tmp_path, first, second):
    paths = tmp_path / "first é.TXT", tmp_path / "second.txt"
    for path, content in zip(paths, (first, second), strict=True):
        path.write_bytes(content.encode())
    return paths


@pytest.mark.parametrize(("name", "count"), [("desk", 573), ("xyz", 792)])
def test_published_lists_are_reproduced(real_data, name, count):
    folder = real_data / "tum" / f"rgbd_dataset_freiburg1_{name}"
    published = (real_data / "tum" / "associations" / f"fr1_{name}.txt").read_text()
    assert cli("associate", folder / "rgb.txt", folder / "depth.txt").stdout == published

    rows = [line.split() for line in published.splitlines()]
    stamps_ns = [
        [seconds_to_ns(line.split()[0]) for line in (folder / file).read_text().splitlines()[3:]]
        for file in ("rgb.txt", "depth.txt")
    ]
    assert len(rows) == count
    assert pair_stamps(*stamps_ns) == {seconds_to_ns(r[0]): seconds_to_ns(r[2]) for r in rows}


def test_chained_output_adds_the_ground_truth(real_data):
    folder = real_data / "tum" / "rgbd_dataset_freiburg1_desk"
    pairs = cli("associate", folder / "rgb.txt", folder / "depth.txt").stdout
    chained = cli("associate", "/dev/stdin", folder / "groundtruth.txt", input=pairs).stdout
    left, right = (
        {float(line.split()[0]): line.split(" ", 1)[1] for line in lines}
        for lines in (pairs.splitlines(), (folder / "groundtruth.txt").read_text().splitlines()[3:])
    )
    expected = [f"{a:f} {left[a]} {b:f} {right[b]}\n" for a, b in all_pairs(left, right, 0.0, 0.02)]
    assert len(expected) == 573
    assert chained == "".join(expected)


def test_one_to_one_association():
    assert associate([1.000, 1.010], [1.009, 1.025]) == [(1.010, 1.009)]


small = st.lists(st.integers(0, 60), max_size=25)


@given(small, small, st.integers(-9, 9), st.integers(0, 70))
def test_exact_ties_follow_the_rule(first, second, offset, limit):
    assert pair_stamps(first, second, limit, offset) == dict(
        all_pairs(first, second, offset, limit)
    )


# Mixed magnitudes make different pairs round to the same distance.
rounding = st.lists(
    st.builds(
        lambda base, step, scale: base + step * scale,
        st.sampled_from([0.0, 0.01, -0.01, 1305031453.0]),
        st.integers(-4, 4),
        st.sampled_from([1e-20, 1e-7, 0.005]),
    ),
    max_size=14,
)


@settings(max_examples=400)
@given(
    rounding, rounding, st.sampled_from([0.0, 0.01, 1305031453.0]), st.sampled_from([0.02, 1e10])
)
def test_float_rounding_is_the_originals(first, second, offset, limit):
    assert associate(first, second, offset, limit) == all_pairs(first, second, offset, limit)


def test_an_endless_limit_is_not_quadratic():
    count = 30_000
    pairs = pair_stamps(range(count), range(count, 2 * count), 10**9)
    assert pairs == {a: 2 * count - 1 - a for a in range(count)}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], ""),
        (["--offset", "-0.5"], "1.000000 late x 2.010000 b\n"),
        (["--offset=-0.5", "--first_only"], "1.000000 late x\n"),
        (["--max_difference", "0.6"], "1.000000 late x 1.510000 b\n"),
        (["--max_diff", "0.6", "--first"], "1.000000 late x\n"),
        (["--max-difference=0.5"], ""),
    ],
)
def test_arguments_are_the_originals(tmp_path, flags, expected):
    paths = write(tmp_path, "1.0 early\n1.00 late x\n1.5\n", "#1.0 a\n1.51 b\nnan c\n")
    result = cli("associate", *paths, *flags)
    assert (result.returncode, result.stdout) == (0, expected)


def test_saved_forms_give_the_clean_result(tmp_path):
    paths = write(
        tmp_path, "\ufefftime,file\r\n\r\n1.0,\ta\r\n  \r\n2.0 b", "\ufeff1.01\tc\n2.0, d\n"
    )
    assert associate(*paths) == [(1.0, 1.01), (2.0, 2.0)]
    assert cli("associate", *paths).stdout == "1.000000 a 1.010000 c\n2.000000 b 2.000000 d\n"


def test_a_bad_line_and_a_missing_file_are_named(tmp_path):
    first, second = write(tmp_path, "# title\n1.0 a\n1.o b\n", "1.0 c\n")
    assert f"{first}, line 3: '1.o b'" in error_line(cli("associate", first, second))
    assert "absent.txt" in error_line(cli("associate", second, tmp_path / "absent.txt"))


def test_a_file_without_data_is_pointed_out(tmp_path, caplog):
    assert associate(*write(tmp_path, "1.0|a\n", "1.0 b\n")) == []
    assert "first é.TXT has no line" in caplog.text


def test_fuzz_finding_a_line_of_control_characters(tmp_path):
    assert associate(*write(tmp_path, "1.0 a\n\x1e", "1.0 b\n")) == [(1.0, 1.0)]


@pytest.mark.parametrize("line", ['"1.5","a"', "1.5;a", '"1.5";"a";', '1.5\t"a"'])
def test_quotes_and_semicolons_give_the_clean_lines(tmp_path, line):
    paths = write(tmp_path, f"time;file\n{line}\n", "1.51 b\n")
    assert "".join(associated_lines(*paths, 0, 0.02, False)) == "1.500000 a 1.510000 b\n"


@pytest.mark.parametrize("line", ["1,5;a", '"1,5","a"', "1,5\ta"])
def test_a_decimal_comma_is_no_separator(tmp_path, line):
    with pytest.raises(BridgeError, match="line 1"):
        associate(*write(tmp_path, line, "1.0 b\n"))
