"""Whatever is requested and released, slots are bounded, never idle, and go round."""

import random

import pytest

from lastword.runtime.utils.fair_slots import FairSlots


@pytest.mark.parametrize("seed", range(20))
def test_slots_are_bounded_and_none_is_free_while_someone_could_use_it(seed):
    choose = random.Random(seed)
    capacity, requests = choose.randint(1, 4), []
    slots = FairSlots(lambda: capacity)
    for _ in range(300):
        if requests and choose.random() < 0.45:
            slots.release(requests.pop(choose.randrange(len(requests))))
        else:
            requests.append(slots.request(choose.choice("abcdef"), lambda: None))
        holders = [request.person for request in requests if request.granted]
        people = {request.person for request in requests}
        assert len(holders) == len(set(holders)) == min(capacity, len(people))


def test_a_long_line_of_people_who_give_up_at_once_is_served_in_order_without_recursion():
    slots, requests, served = FairSlots(lambda: 1), {}, []
    first = slots.request("first", lambda: None)

    def give_up(person):
        served.append(person)
        slots.release(requests[person])

    for person in map(str, range(5000)):
        requests[person] = slots.request(person, lambda person=person: give_up(person))
    slots.release(first)
    assert served == list(requests)
