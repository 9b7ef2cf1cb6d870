import pytest


@pytest.fixture
def team(chat):
    """Ann is the owner, Bob a member, and Gus and Gil are guests."""
    _, _, *guests = map(chat.user, ("Ann", "Bob", "Gus", "Gil"))
    chat.configure(access={"guests": [f"telegram:{each.id}" for each in guests]})
    return chat
