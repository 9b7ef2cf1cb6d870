"""The bicycle shop's bot that real_model.py runs."""

from lastword import Bot

REPAIRS = {
    "R-31": "Repair R-31 is ready for collection. It costs 48 EUR. The mechanic was Imani.",
    "R-52": "Repair R-52 is delayed, because the supplier has not sent the derailleur.",
    "R-66": "Repair R-66 needs one new saddle.",
    "R-70": "Repair R-70 is booked for Tuesday.",
    "R-85": "Repair R-85 was paid by voucher.",
}
STOCK = {"helmet": 14, "pump": 0, "saddle": 23, "lock": 37}

bot = Bot(overrides={"agent": {"instructions": "You help the staff of a bicycle shop."}})


@bot.tool
def repair_status(repair: str) -> str:
    """Look up a repair by its code."""
    return REPAIRS.get(repair.strip().upper(), "There is no such repair.")


@bot.tool
def cancel_repair(repair: str) -> str:
    """Cancel a repair."""
    return "Cancelled." if repair.strip().upper() in REPAIRS else "There is no such repair."


@bot.tool
def stock(item: str) -> str:
    """Count how many of an item the shop has."""
    counts = [count for name, count in STOCK.items() if name in item.lower()]
    return f"{counts[0]} in stock." if counts else "The shop does not sell that."


@bot.tool
def audit_till() -> str:
    """Audit this year's till records. This takes several minutes."""
    return "The till is short by 215 EUR."
