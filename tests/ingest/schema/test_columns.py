import polars as pl


def test_headers_in_another_case_spacing_or_order_reach_the_same_columns(load):
    rows = load("order_id,Unit Price\n1,2\n", " unit_price ,Order ID\n4,3\n", "OrderId\n5\n")
    assert rows.to_dict(as_series=False) == {
        "order_id": ["1", "3", "5"],
        "Unit Price": ["2", "4", None],
    }


def test_names_that_only_look_alike_stay_apart(load):
    rows = load("n,id,q1_11\nx,a,b\n", "n,_id,q11_1\ny,c,d\n")
    assert rows.rows() == [("x", "a", "b", None, None), ("y", None, None, "c", "d")]


def test_exact_spelling_has_the_first_choice(load):
    rows = load("AMOUNT,amount\nx,1\n", schema={"amount": pl.Int64})
    assert rows.to_dicts() == [{"AMOUNT_2": "x", "amount": 1}]


def test_repeated_reserved_and_missing_names_lose_no_value(load):
    content = "a,a,,_row,_Change_Type,*,^a$,__lh_a\n1,2,3,4,5,6,7,8\n"
    names = ["a", "a_2", "column_3", "_row_2", "_Change_Type_2", "*_2", "^a$_2", "column__lh_a"]
    assert load(content, content).to_dicts() == [dict(zip(names, "12345678", strict=True))] * 2


def test_declared_column_that_a_file_lacks_is_null_and_typed(load):
    rows = load("a\nx\n", schema={"b": pl.Decimal(5, 2)})
    assert rows.schema == {"a": pl.String, "b": pl.Decimal(5, 2)}
    assert rows.rows() == [("x", None)]
