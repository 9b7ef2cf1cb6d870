"""A shop's support bot that anyone may write to. See docs/guides/public-bot.md."""

from lastword import Bot, Context

# Each customer's orders. A real shop would query its database.
ORDERS = {"telegram:6001": {"A-17": "shipped on Monday"}, "telegram:6002": {"B-4": "being packed"}}

bot = Bot(
    overrides={  # These outrank config.toml. An assistant has no shell and no files.
        "agent": {"profile": "assistant", "instructions": "You help the customers of Tea & Co."},
        "access": {"open": True},
    }
)


def orders_of(context: Context) -> dict[str, str]:
    # The customer comes from the context. The model could be talked into naming anyone.
    return ORDERS.get(context.person.id, {}) if context.person else {}


@bot.tool(role="guest")
async def order_status(context: Context, order: str) -> str:
    """Look up one of this customer's orders by its number, such as A-17."""
    return orders_of(context).get(order, "They have no such order.")


@bot.command(role="guest")
async def orders(context: Context) -> str:
    """List your orders."""
    return ", ".join(orders_of(context)) or "You have none."


if __name__ == "__main__":
    bot.run()
