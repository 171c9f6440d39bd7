"""Files of counts, as users save them."""

import gzip

import pytest

from ccbench.benchmarks.moe.counts_file import read_counts

SAVED = [
    "40\n0\n1200\n7\n",
    "# layer 3\r\ncount\r\n40\r\n0\r\n\r\n1.2e+03\r\n7.0",
    "40, 0, 1200, 7,",
    "40 0  1200 7",
    "0,1,2,3\n40,0,1200,7",
    'expert,count\n2,"1200"\n0,40\n3,7\n1,0\n',
    "sep=;\nTokens;Expert ID;note\n40;1;a\n0;2;b\n1200;3;c\n7;4;d\n;;\n",
    ",expert,tokens\n0,3,7\n1,2,1200\n2,1,0\n3,0,40\n",
    ",0\n0,40\n1,0\n2,1200\n3,7\n",
    "expert_0: 40\nexpert_1: 0\nexpert_2: 1200\nexpert_3: 7\n",
    "0\t40\n1\t0\n2\t1200\n3\t7\n",
    "Layer 3\n40\n0\n1200\n7\n",
    "Load of layer 3\n\nexpert,count\n-,tokens\n0,40\n1,0\n2,1200\n3,7\n",
    "[40, 0, 1200, 7]",
    "tensor([  40,    0,\n   1200,    7], device='cuda:0')",
    "{2: 1200, 0: 40, 1: 0, 3: 7}",
    '{"layer": 3, "counts": [40, 0, 1200, 7]}',
    '[{"expert": 0, "count": 40}, {"count": 0, "expert": 1}, {"expert": 2, "count": 1200}, {"expert": 3, "count": 7}]',
]


@pytest.mark.parametrize("text", SAVED)
def test_it_is_read(tmp_path, text):
    for data in (text.encode(), text.encode("utf-8-sig"), text.encode("utf-16"), gzip.compress(text.encode())):
        (tmp_path / "counts").write_bytes(data)
        assert read_counts(tmp_path / "counts", 4) == [40, 0, 1200, 7]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "holds no counts"),
        ("expert,count\n", "0 counts for 4 experts"),
        ("1\n2\n3\n", "give --experts 3"),
        ("40\n0\n1,200\n7\n", "unequal length, '40' and '1 200'"),
        ('0,40\n1,0\n2,"1,200"\n3,7\n', "'1,200', which is no count"),
        ("40\n0\n1.200\n7\n", "may mark thousands"),
        ("expert,count\n0,\n1,\n2,\n3,\n", "where their counts should be"),
        ("40\n-1\n3\n4\n", "'-1', which is no count"),
        ("40\nnan\n3\n4\n", "'nan', which is no count"),
        ("0,4\n0,4\n1,4\n2,4\n", "does not number its experts 0 to 3"),
        ("5,6,7,8\n5,6,7,8\n5,6,7,8\n", "one layer"),
        ("[[5, 6, 7, 8], [5, 6, 7, 8]]", "one layer"),
        ("[1, 2, 3", "no whole JSON"),
        ("\x93NUMPY\x01\x00", "no small text file"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, text, said):
    (tmp_path / "counts").write_text(text)
    with pytest.raises(ValueError, match=said):
        read_counts(tmp_path / "counts", 4)
