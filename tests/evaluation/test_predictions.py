import numpy as np
import pandas as pd
import pytest

from amdkit.errors import UserError
from amdkit.evaluation.predictions import Threshold, make_predictions, read_predictions
from amdkit.tables import write_table


@pytest.fixture
def read(tmp_path):
    def read_text(text, encoding="utf-8", **options):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return read_predictions(tmp_path / "table.csv", **options)

    return read_text


@pytest.mark.parametrize(
    "classes", [["=1+1", "-a"], ["NA", "null"], ["1", "01"], ["a,b", '"c"'], ["湿性", "p_x"]]
)
def test_a_table_survives_its_file(tmp_path, classes):
    rows = pd.DataFrame(
        {"path": ["a", "b"], "patient": ["007", "1e3"], "label": classes, "p_id": "x"}
    )
    table = make_predictions(rows, [[0.6, 0.4], [0.9, 0.1]], classes, Threshold(classes[1], 0.25))
    write_table(table, tmp_path / "table.csv")
    pd.testing.assert_frame_equal(read_predictions(tmp_path / "table.csv"), table, check_like=True)


@pytest.mark.parametrize(
    "text",
    [
        "patient,label,predicted,p_dry,p_wet\nx,wet,wet,0.2,0.8\ny,dry,dry,0.75,0.25\n",
        "Run 1\r\n\r\nSubject ID;True label;P(dry);P(wet)\r\nx;wet;0,2;0,8\r\ny;dry;0,75;0,25\r\n",
        "pid\ty_true\tdry_prob\twet_prob\nx\twet\t20%\t80%\ny\tdry\t75%\t25%\n",
        "PATIENT,LABEL,P_DRY,P_WET\nx,wet,０.２,0.8\ny,dry,0.75,0.25\n",
        "patient,label,predicted,p_dry,p_wet\nx,wet.,wet,0.2,0.8\ny,dry,dry,0.75,0.25\n",
        "patient,label,dry,wet\nx,wet,20,80\ny,dry,75,25\n",
        "PTID,label,prob_wet\nx,wet,0.8\ny,dry,0.25\n",
        "patient,label,prob_wet\nx,wet,0.8\ny,dry,0.25\n",
        "patient,label,pred,confidence\nx,wet,wet,0.8\ny,dry,dry,0.75\n",
        f"patient,label,logit_dry,logit_wet\nx,wet,0,{np.log(4)}\ny,dry,{np.log(3)},0\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_other_tools_tables_read_alike(read, text, encoding):
    table = read(text, encoding)
    assert list(table["patient"]) == ["x", "y"]
    assert list(table["label"]) == list(table["predicted"]) == ["wet", "dry"]
    assert table[["p_dry", "p_wet"]].to_numpy() == pytest.approx(
        np.array([[0.2, 0.8], [0.75, 0.25]])
    )


def test_spellings_of_one_patient_or_class_are_one(read):
    table = read("patient,label,predicted\nP007,wet,WET\np7,Wet,dry\nn/a,dry,dry\n")
    assert list(table["patient"]) == ["P007", "P007", ""]
    assert {*table["label"], *table["predicted"]} == {"dry", "wet"}


def test_a_lone_score_belongs_to_the_named_class_and_is_never_guessed(read):
    text = "label,score\nwet,0.8\ndry,0.25\n"
    assert list(read(text, positive="dry")["p_dry"]) == [0.8, 0.25]
    assert list(read("y_true,y_pred\n1.0,0.8\n0.0,0.25\n")["predicted"]) == ["1.0", "0.0"]
    with pytest.raises(UserError, match="--positive"):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "holds the true class"),
        ("label,predicted\n", "no rows"),
        ("label,predicted\na,a\n,b\n", "no true label in row 3"),
        ("label,predicted\na,a\nb,\n", "no predicted class in row 3"),
        ("label,predicted\na,0\nb,1\n", "share no name"),
        ("label,p_a,p_b\na,0.5,0.5\nb,#DIV/0!,1\n", "'#DIV/0!' in row 3"),
        ("label,predicted\na,a\n<b>a</b>,a\nb,b\n", "row 3 .* may stand for a"),
        ("label,p_dry,p_wet\ndry,1,0\nCNV,0,1\n", "'CNV' in row 3 .* may stand for wet"),
        ("label,p_a,p_b\na,3,-1\nb,0,1\n", "not a probability"),
        ("path,label,predicted\nx,a,a\ny,b,b\nx,a,a\n", "row 4 repeats"),
        ("label,predicted,split\na,a,train\nb,b,test\n", "training or validation"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(read, text, message):
    with pytest.raises(UserError, match=f"table.csv: .*{message}"):
        read(text)


def test_a_diverged_model_is_refused():
    with pytest.raises(UserError, match="diverged"):
        make_predictions(pd.DataFrame({"label": ["a"]}), [[np.nan, np.nan]], "ab")
