"""Text files of IMU readings and poses, whose columns and units their dataset has published."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.sources.datasets.tree import Tree
from mvsec_bridge.sources.folders.files import Member
from mvsec_bridge.sources.folders.series_file import SeriesFile
from mvsec_bridge.text.headings import Layout, read_layout
from mvsec_bridge.text.tables import data_lines, split_fields

# TUM-VIE's IMU adds a temperature, and VECtor's an orientation.
_MOST_FURTHER_COLUMNS = 4


@dataclass(frozen=True)
class PublishedTable:
    columns: str
    """As ``text.column_names`` spells them."""
    time_unit_s: float

    def open(self, stream: str, tree: Tree, name: str) -> SeriesFile | None:
        if name not in tree:
            return None
        if not isinstance(member := tree.take(name), Member):
            path, label = tree.path(name)
            member = Member(label, str(path), path.stat().st_size)
        return SeriesFile(stream, name, member, self._layout)

    def _layout(self, file: str, titles: Sequence[str], rows: Sequence[str], wanted: str) -> Layout:
        """A heading that names the columns goes before the published order."""
        published = self.columns.split()
        widths = Counter(len(split_fields(line)) for _, line in data_lines(rows))
        width = max(widths, key=widths.__getitem__, default=0)
        further = width - len(published)
        if not 0 <= further <= _MOST_FURTHER_COLUMNS:
            further = 0
        places = tuple(map(published.index, wanted.split()))
        usual = Layout(len(published) + further, places, (1,) * len(places), self.columns)
        try:
            layout = read_layout(file, titles, rows, wanted, usual)
        except InputError:
            # The datasets' own headings are comments, in words that need not be column names.
            if usual.width != width or not all(t.strip()[:1] in ("", "#") for t in titles):
                raise
            layout = usual
        if layout.states_time_unit or self.time_unit_s == 1:
            return layout
        factors = self.time_unit_s, *layout.factors[1:]
        return replace(layout, factors=factors, states_time_unit=True)
