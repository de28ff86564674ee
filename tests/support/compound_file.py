"""Writes Microsoft's compound files, the container of doc, xls, ppt and msg. See [MS-CFB]."""

import struct

END, NOTHING, TABLE_SECTOR = 0xFFFFFFFE, 0xFFFFFFFF, 0xFFFFFFFD
SECTOR, SMALL_SECTOR, LARGE_FROM = 512, 64, 4096


class Sectors:
    def __init__(self, size):
        self.size, self.data, self.links = size, b"", []

    def add(self, content):
        """Returns the first sector of the chain."""
        first, count = len(self.links), -(-len(content) // self.size)
        self.data += content.ljust(count * self.size, b"\0")
        self.links += [*range(first + 1, first + count), END] if count else []
        return first if count else END

    def table(self):
        links = self.links + [NOTHING] * (-len(self.links) % (SECTOR // 4))
        return struct.pack(f"<{len(links)}I", *links)


def compound_file(tree):
    """`tree` maps names to bytes, or to further trees."""
    large, small, entries = Sectors(SECTOR), Sectors(SMALL_SECTOR), [b""]

    def entry(name, kind, sibling, child, start, size):
        label = f"{name}\0".encode("utf-16-le")
        return struct.pack("<64sHBB3I36xIQ", label, len(label), kind, 1, NOTHING, sibling, child, start, size)

    def add(folder):
        following = NOTHING
        for name in sorted(folder, key=lambda name: (len(name), name.upper()), reverse=True):
            if isinstance(content := folder[name], dict):
                entries.append(entry(name, 1, following, add(content), 0, 0))
            else:
                start = (large if len(content) >= LARGE_FROM else small).add(content)
                entries.append(entry(name, 2, following, NOTHING, start, len(content)))
            following = len(entries) - 1
        return following

    entries[0] = entry("Root Entry", 5, NOTHING, add(tree), large.add(small.data), len(small.data))
    directory, small_table = large.add(b"".join(entries)), large.add(small.table())
    table = range(len(large.links), len(large.links) + len(large.links) // 127 + 1)
    large.links += [TABLE_SECTOR] * len(table)
    header = struct.pack("<8s16x5H10x", bytes.fromhex("d0cf11e0a1b11ae1"), 0x3E, 3, 0xFFFE, 9, 6)
    header += struct.pack(
        "<8I", len(table), directory, 0, LARGE_FROM, small_table, len(small.table()) // SECTOR, END, 0
    )
    return (header + struct.pack(f"<{len(table)}I", *table)).ljust(SECTOR, b"\xff") + large.data + large.table()
