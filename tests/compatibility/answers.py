"""What the pipeline's tables should hold, worked out from the landed files in plain Python."""

import csv
from collections import Counter, defaultdict


def read(landing, folder, until):
    paths = [path for path in sorted((landing / folder).iterdir()) if int(path.stem) <= until]
    return [list(csv.reader(path.read_text().splitlines()))[1:] for path in paths]


def answers(landing, until):
    events = [
        (int(key), int(seq), customer, int(amount), op)
        for rows in read(landing, "orders", until)
        for key, seq, customer, amount, op in rows
    ]
    events.sort(key=lambda event: event[1])
    regions = dict(read(landing, "customers", until)[-1])
    refused = [event for event in events if event[3] <= 0 and event[4] != "d"]
    latest = {event[0]: event for event in events if event not in refused}
    orders = [event[:4] for event in latest.values() if event[4] != "d"]
    revenue, largest = Counter(), defaultdict(int)
    for _, _, customer, amount in orders:
        largest[customer] = max(largest[customer], amount)
        if customer in regions:
            revenue[regions[customer]] += amount
    return {
        "silver.orders": orders,
        "silver.orders_quarantine": refused,
        "silver.history": spans(events),
        "silver.events": [(key, seq, op) for key, seq, _, _, op in events],
        "silver.customers": regions.items(),
        "gold.revenue": revenue.items(),
        "gold.largest": [row for row in largest.items() if row[1] < 90],
        "gold.largest_quarantine": [row for row in largest.items() if row[1] >= 90],
        "gold.laggard": [(row[0], row[3]) for row in orders if row[2] in ("ann", "bob")],
    }


def spans(events):
    closed, current = [], {}
    for key, seq, _, amount, op in events:
        if key in current and (op == "d" or current[key][0] != amount):
            closed.append((key, *current.pop(key), seq))
        if op != "d":
            current.setdefault(key, (amount, seq))
    return closed + [(key, *span, None) for key, span in current.items()]
