import pandas as pd

from benchmarks.accuracy.tables import describe, read


def test_errors_on_the_other_device_are_counted_by_hand(tmp_path):
    scans = {"path": list("abc"), "patient": list("112"), "label": ["wet", "dry", "normal"]}
    pd.DataFrame(scans | {"fold": 0}).to_csv(tmp_path / "scans.csv", index=False)
    (tmp_path / "fold-0").mkdir()
    header = "path,p_CNV,p_DME,p_DRUSEN,p_NORMAL\nc,0,0,0,1\n"
    (tmp_path / "fold-0/peer-other.csv").write_text(header + "a,0.3,0.7,0,0\nb,1,0,0,0\n")
    (tmp_path / "fold-0/ours-other.csv").write_text(header + "a,1,0,0,0\nb,1,0,0,0\n")
    (tmp_path / "fold-0/best-other.csv").write_text(header + "a,1,0,0,0\nb,0,0,1,0\n")
    peer, ours, best = (
        read(tmp_path, f"{side}-other", tmp_path / "scans.csv") for side in ("peer", "ours", "best")
    )
    assert "2 of     3 wrong  66.7%" in describe(peer, peer)
    assert "with DME barred 33.3%" in describe(peer, peer)
    assert "ratio 0.50" in describe(ours, peer)
    assert describe(ours, best).endswith("no ratio")
