"""A support bot. Run `lastword init` once, and then `python support.py`."""

from lastword import Bot, Context

# Each customer's orders. A real shop would query its database.
ORDERS = {
    "telegram:1001": {"A-17": "shipped on Monday", "A-18": "being packed"},
    "telegram:1002": {"B-4": "waiting for payment"},
}

bot = Bot()


@bot.tool
async def order_status(context: Context, order: str) -> str:
    """Look up one of the caller's orders by its number, such as A-17."""
    if not context.person:
        return "It is not clear who is asking. Have them ask again on their own."
    return ORDERS.get(context.person.id, {}).get(order, "They have no such order.")


@bot.command
async def orders(context: Context) -> str:
    """List your orders."""
    their_orders = ORDERS.get(context.person.id, {}) if context.person else {}
    return (
        "\n".join(f"{order}: {status}" for order, status in their_orders.items())
        or "You have none."
    )


if __name__ == "__main__":
    bot.run()
