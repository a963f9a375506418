#include <nanobind/nanobind.h>

#include <vector>

namespace nb = nanobind;

struct Stop {
    std::vector<int> departures;
    double latitude = 0, longitude = 0;

    void depart_at(int minute) { departures.push_back(minute); }

    int next_after(int now) const
    {
        for (int minute : departures)
            if (minute > now)
                return minute;
        return -1;
    }
};

struct Route {
    std::vector<Stop> stops;

    Stop &add_stop() { return stops.emplace_back(); }
};

NB_MODULE(_core, m)
{
    nb::class_<Stop>(m, "Stop")
        .def_rw("latitude", &Stop::latitude)
        .def_rw("longitude", &Stop::longitude)
        .def("depart_at", &Stop::depart_at)
        .def("next_after", &Stop::next_after);
    nb::class_<Route>(m, "Route")
        .def(nb::init<>())
        .def("add_stop", &Route::add_stop, nb::rv_policy::reference_internal)
        .def("__len__", [](const Route &route) { return route.stops.size(); });
}
