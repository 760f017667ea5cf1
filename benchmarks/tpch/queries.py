"""The TPC-H queries in plain Polars. Each argument is named for its table."""

from datetime import date
from decimal import Decimal

import polars as pl
from polars import col

VOLUME = col("l_extendedprice") * (1 - col("l_discount"))


def within(column, start, end):
    return col(column).is_between(start, end, closed="left")


def link(left, right, left_on, right_on, how="inner"):
    return left.join(right, left_on=left_on, right_on=right_on, how=how)


def nations_of(nation, region, name):
    return link(nation, region.filter(r_name=name), "n_regionkey", "r_regionkey")


def q1(lineitem):
    return (
        lineitem.filter(col("l_shipdate") <= date(1998, 9, 2))
        .group_by("l_returnflag", "l_linestatus")
        .agg(
            sum_qty=col("l_quantity").sum(),
            sum_base_price=col("l_extendedprice").sum(),
            sum_disc_price=VOLUME.sum(),
            sum_charge=(VOLUME * (1 + col("l_tax"))).sum(),
            avg_qty=col("l_quantity").mean(),
            avg_price=col("l_extendedprice").mean(),
            avg_disc=col("l_discount").mean(),
            count_order=pl.len(),
        )
        .sort("l_returnflag", "l_linestatus")
    )


def q2(part, partsupp, supplier, nation, region):
    brass = part.filter(col("p_type").str.ends_with("BRASS"), p_size=15)
    european = link(supplier, nations_of(nation, region, "EUROPE"), "s_nationkey", "n_nationkey")
    offers = link(
        link(brass, partsupp, "p_partkey", "ps_partkey"), european, "ps_suppkey", "s_suppkey"
    )
    return (
        offers.filter(col("ps_supplycost") == col("ps_supplycost").min().over("p_partkey"))
        .select(
            "s_acctbal",
            "s_name",
            "n_name",
            "p_partkey",
            "p_mfgr",
            "s_address",
            "s_phone",
            "s_comment",
        )
        .sort("s_acctbal", "n_name", "s_name", "p_partkey", descending=[True, False, False, False])
        .head(100)
    )


def q3(customer, orders, lineitem):
    day, building = date(1995, 3, 15), customer.filter(c_mktsegment="BUILDING")
    placed = link(orders.filter(col("o_orderdate") < day), building, "o_custkey", "c_custkey")
    return (
        link(lineitem.filter(col("l_shipdate") > day), placed, "l_orderkey", "o_orderkey")
        .group_by("l_orderkey", "o_orderdate", "o_shippriority")
        .agg(revenue=VOLUME.sum())
        .sort("revenue", "o_orderdate", descending=[True, False])
        .head(10)
    )


def q4(orders, lineitem):
    late = lineitem.filter(col("l_commitdate") < col("l_receiptdate"))
    quarter = orders.filter(within("o_orderdate", date(1993, 7, 1), date(1993, 10, 1)))
    return (
        link(quarter, late, "o_orderkey", "l_orderkey", "semi")
        .group_by("o_orderpriority")
        .agg(order_count=pl.len())
    )


def q5(customer, orders, lineitem, supplier, nation, region):
    year = orders.filter(within("o_orderdate", date(1994, 1, 1), date(1995, 1, 1)))
    asian = link(supplier, nations_of(nation, region, "ASIA"), "s_nationkey", "n_nationkey")
    lines = link(
        lineitem, link(year, customer, "o_custkey", "c_custkey"), "l_orderkey", "o_orderkey"
    )
    return (
        link(lines, asian, ["l_suppkey", "c_nationkey"], ["s_suppkey", "s_nationkey"])
        .group_by("n_name")
        .agg(revenue=VOLUME.sum())
    )


def q6(lineitem):
    return lineitem.filter(
        within("l_shipdate", date(1994, 1, 1), date(1995, 1, 1)),
        col("l_discount").is_between(Decimal("0.05"), Decimal("0.07")),
        col("l_quantity") < 24,
    ).select(revenue=(col("l_extendedprice") * col("l_discount")).sum())


def q7(supplier, lineitem, orders, customer, nation):
    pair = nation.filter(col("n_name").is_in(["FRANCE", "GERMANY"]))
    sellers = link(supplier, pair, "s_nationkey", "n_nationkey").rename({"n_name": "supp_nation"})
    buyers = link(customer, pair, "c_nationkey", "n_nationkey").rename({"n_name": "cust_nation"})
    lines = lineitem.filter(within("l_shipdate", date(1995, 1, 1), date(1997, 1, 1)))
    lines = link(lines, sellers, "l_suppkey", "s_suppkey")
    return (
        link(lines, link(orders, buyers, "o_custkey", "c_custkey"), "l_orderkey", "o_orderkey")
        .filter(col("supp_nation") != col("cust_nation"))
        .group_by("supp_nation", "cust_nation", l_year=col("l_shipdate").dt.year())
        .agg(revenue=VOLUME.sum())
    )


def q8(part, supplier, lineitem, orders, customer, nation, region):
    buyers = link(
        customer, nations_of(nation, region, "AMERICA"), "c_nationkey", "n_nationkey", "semi"
    )
    years = orders.filter(within("o_orderdate", date(1995, 1, 1), date(1997, 1, 1)))
    lines = link(lineitem, part.filter(p_type="ECONOMY ANODIZED STEEL"), "l_partkey", "p_partkey")
    lines = link(lines, link(years, buyers, "o_custkey", "c_custkey"), "l_orderkey", "o_orderkey")
    brazilian = VOLUME.filter(col("n_name") == "BRAZIL").sum()
    return (
        link(lines, link(supplier, nation, "s_nationkey", "n_nationkey"), "l_suppkey", "s_suppkey")
        .group_by(o_year=col("o_orderdate").dt.year())
        .agg(mkt_share=brazilian.cast(pl.Float64) / VOLUME.sum().cast(pl.Float64))
    )


def q9(part, supplier, lineitem, partsupp, orders, nation):
    lines = link(
        lineitem, part.filter(col("p_name").str.contains("green")), "l_partkey", "p_partkey"
    )
    lines = link(lines, partsupp, ["l_partkey", "l_suppkey"], ["ps_partkey", "ps_suppkey"])
    lines = link(
        lines, link(supplier, nation, "s_nationkey", "n_nationkey"), "l_suppkey", "s_suppkey"
    )
    return (
        link(lines, orders, "l_orderkey", "o_orderkey")
        .group_by(nation="n_name", o_year=col("o_orderdate").dt.year())
        .agg(sum_profit=(VOLUME - col("ps_supplycost") * col("l_quantity")).sum())
    )


def q10(customer, orders, lineitem, nation):
    quarter = orders.filter(within("o_orderdate", date(1993, 10, 1), date(1994, 1, 1)))
    returned = link(quarter, lineitem.filter(l_returnflag="R"), "o_orderkey", "l_orderkey")
    return (
        link(
            link(customer, nation, "c_nationkey", "n_nationkey"), returned, "c_custkey", "o_custkey"
        )
        .group_by("c_custkey", "c_name", "c_acctbal", "c_phone", "n_name", "c_address", "c_comment")
        .agg(revenue=VOLUME.sum())
        .top_k(20, by="revenue")
    )


def q11(partsupp, supplier, nation):
    german = link(supplier, nation.filter(n_name="GERMANY"), "s_nationkey", "n_nationkey")
    stock = link(partsupp, german, "ps_suppkey", "s_suppkey")
    value = (col("ps_supplycost") * col("ps_availqty")).sum()
    return (
        stock.group_by("ps_partkey")
        .agg(value=value)
        .join(stock.select(total=value), how="cross")
        .filter(col("value") * 10_000 > col("total"))
        .drop("total")
    )


def q12(orders, lineitem):
    lines = lineitem.filter(
        col("l_shipmode").is_in(["MAIL", "SHIP"]),
        col("l_commitdate") < col("l_receiptdate"),
        col("l_shipdate") < col("l_commitdate"),
        within("l_receiptdate", date(1994, 1, 1), date(1995, 1, 1)),
    )
    high = col("o_orderpriority").is_in(["1-URGENT", "2-HIGH"])
    return (
        link(lines, orders, "l_orderkey", "o_orderkey")
        .group_by("l_shipmode")
        .agg(high_line_count=high.sum(), low_line_count=(~high).sum())
    )


def q13(customer, orders):
    ordinary = orders.remove(col("o_comment").str.contains("special.*requests"))
    return (
        link(customer, ordinary, "c_custkey", "o_custkey", "left")
        .group_by("c_custkey")
        .agg(c_count=col("o_orderkey").count())
        .group_by("c_count")
        .agg(custdist=pl.len())
    )


def q14(lineitem, part):
    month = lineitem.filter(within("l_shipdate", date(1995, 9, 1), date(1995, 10, 1)))
    promoted = VOLUME.filter(col("p_type").str.starts_with("PROMO")).sum()
    share = 100 * promoted.cast(pl.Float64) / VOLUME.sum().cast(pl.Float64)
    return link(month, part, "l_partkey", "p_partkey").select(promo_revenue=share)


def q15(supplier, lineitem):
    best = (
        lineitem.filter(within("l_shipdate", date(1996, 1, 1), date(1996, 4, 1)))
        .group_by("l_suppkey")
        .agg(total_revenue=VOLUME.sum())
        .filter(col("total_revenue") == col("total_revenue").max())
    )
    return link(supplier, best, "s_suppkey", "l_suppkey").select(
        "s_suppkey", "s_name", "s_address", "s_phone", "total_revenue"
    )


def q16(partsupp, part, supplier):
    wanted = part.filter(
        col("p_brand") != "Brand#45",
        ~col("p_type").str.starts_with("MEDIUM POLISHED"),
        col("p_size").is_in([49, 14, 23, 45, 19, 3, 36, 9]),
    )
    complained_of = supplier.filter(col("s_comment").str.contains("Customer.*Complaints"))
    offers = link(partsupp, complained_of, "ps_suppkey", "s_suppkey", "anti")
    return (
        link(offers, wanted, "ps_partkey", "p_partkey")
        .group_by("p_brand", "p_type", "p_size")
        .agg(supplier_cnt=col("ps_suppkey").n_unique())
    )


def q17(lineitem, part):
    boxes = part.filter(p_brand="Brand#23", p_container="MED BOX")
    return (
        link(lineitem, boxes, "l_partkey", "p_partkey")
        .filter(col("l_quantity") < 0.2 * col("l_quantity").mean().over("l_partkey"))
        .select(avg_yearly=col("l_extendedprice").sum().cast(pl.Float64) / 7)
    )


def q18(customer, orders, lineitem):
    quantities = lineitem.group_by("l_orderkey").agg(quantity=col("l_quantity").sum())
    large = link(orders, quantities.filter(col("quantity") > 300), "o_orderkey", "l_orderkey")
    return (
        link(customer, large, "c_custkey", "o_custkey")
        .select("c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice", "quantity")
        .sort("o_totalprice", "o_orderdate", descending=[True, False])
        .head(100)
    )


def q19(lineitem, part):
    def offer(brand, size, containers, quantity, largest):
        return (
            (col("p_brand") == brand)
            & col("p_container").is_in([f"{size} {name}" for name in containers.split()])
            & col("l_quantity").is_between(quantity, quantity + 10)
            & col("p_size").is_between(1, largest)
        )

    lines = lineitem.filter(
        col("l_shipmode").is_in(["AIR", "AIR REG"]), l_shipinstruct="DELIVER IN PERSON"
    )
    return (
        link(lines, part, "l_partkey", "p_partkey")
        .filter(
            offer("Brand#12", "SM", "CASE BOX PACK PKG", 1, 5)
            | offer("Brand#23", "MED", "BAG BOX PKG PACK", 10, 10)
            | offer("Brand#34", "LG", "CASE BOX PACK PKG", 20, 15)
        )
        .select(revenue=VOLUME.sum())
    )


def q20(supplier, nation, partsupp, part, lineitem):
    shipped = (
        lineitem.filter(within("l_shipdate", date(1994, 1, 1), date(1995, 1, 1)))
        .group_by("l_partkey", "l_suppkey")
        .agg(shipped=col("l_quantity").sum())
    )
    forest = part.filter(col("p_name").str.starts_with("forest"))
    offers = link(partsupp, forest, "ps_partkey", "p_partkey", "semi")
    offers = link(offers, shipped, ["ps_partkey", "ps_suppkey"], ["l_partkey", "l_suppkey"])
    excess = offers.filter(col("ps_availqty") * 2 > col("shipped"))
    canadian = link(supplier, nation.filter(n_name="CANADA"), "s_nationkey", "n_nationkey")
    return link(canadian, excess, "s_suppkey", "ps_suppkey", "semi").select("s_name", "s_address")


def q21(supplier, lineitem, orders, nation):
    is_late, seller = col("l_receiptdate") > col("l_commitdate"), col("l_suppkey")
    alone_late = lineitem.filter(
        is_late,
        seller.n_unique().over("l_orderkey") > 1,
        seller.filter(is_late).n_unique().over("l_orderkey") == 1,
    )
    saudi = link(supplier, nation.filter(n_name="SAUDI ARABIA"), "s_nationkey", "n_nationkey")
    lines = link(alone_late, saudi, "l_suppkey", "s_suppkey")
    return (
        link(lines, orders.filter(o_orderstatus="F"), "l_orderkey", "o_orderkey")
        .group_by("s_name")
        .agg(numwait=pl.len())
        .sort("numwait", "s_name", descending=[True, False])
        .head(100)
    )


def q22(customer, orders):
    chosen = customer.with_columns(cntrycode=col("c_phone").str.head(2)).filter(
        col("cntrycode").is_in(["13", "31", "23", "29", "30", "18", "17"])
    )
    average = chosen.filter(col("c_acctbal") > 0).select(average=col("c_acctbal").mean())
    return (
        link(chosen, orders, "c_custkey", "o_custkey", "anti")
        .join(average, how="cross")
        .filter(col("c_acctbal") > col("average"))
        .group_by("cntrycode")
        .agg(numcust=pl.len(), totacctbal=col("c_acctbal").sum())
    )


ALL = [globals()[f"q{number}"] for number in range(1, 23)]
