from itineraries import Route


def test_empty():
    assert len(Route()) == 0


def test_shuttle():
    stop = Route().add_stop()
    stop.depart_at(30)
    assert (stop.next_after(10), stop.next_after(30)) == (30, -1)


def test_long_line():
    route = Route()
    for minute in range(40):
        route.add_stop().depart_at(minute)
    assert len(route) == 40


def test_round_trip():
    route = Route()
    depot = route.add_stop()
    depot.depart_at(0)
    for minute in (10, 20, 30):
        route.add_stop().depart_at(minute)
    depot.depart_at(45)
    assert depot.next_after(5) == 45


def test_no_service():
    assert Route().add_stop().next_after(0) == -1
