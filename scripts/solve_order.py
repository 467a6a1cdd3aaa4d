# SPDX-License-Identifier: MIT
"""Improve a ring of CPUs with OR-Tools' guided local search.

Reads one JSON object from stdin and writes one to stdout:

    in:  {"costs": [[int]], "start": [int] or null, "seconds": float}
    out: {"tour": [int]}

Tours list matrix indices and begin at 0. The locktune binary embeds this file.
"""

import json
import sys

from ortools.constraint_solver import pywrapcp, routing_enums_pb2


def solve(costs: list[list[int]], start: list[int] | None, seconds: float) -> list[int]:
    manager = pywrapcp.RoutingIndexManager(len(costs), 1, 0)
    model = pywrapcp.RoutingModel(manager)
    # A matrix, unlike a callback, keeps the search out of the interpreter.
    model.SetArcCostEvaluatorOfAllVehicles(model.RegisterTransitMatrix(costs))

    search = pywrapcp.DefaultRoutingSearchParameters()
    search.first_solution_strategy = routing_enums_pb2.FirstSolutionStrategy.PATH_CHEAPEST_ARC
    search.local_search_metaheuristic = (
        routing_enums_pb2.LocalSearchMetaheuristic.GUIDED_LOCAL_SEARCH
    )
    search.time_limit.FromMilliseconds(round(seconds * 1000))

    if start is None:
        solution = model.SolveWithParameters(search)
    else:
        model.CloseModelWithParameters(search)
        initial = model.ReadAssignmentFromRoutes([start[1:]], True)
        solution = model.SolveFromAssignmentWithParameters(initial, search)
    if solution is None:
        if start is None:
            sys.exit("no tour was found in time")
        return start

    tour = []
    index = model.Start(0)
    while not model.IsEnd(index):
        tour.append(manager.IndexToNode(index))
        index = solution.Value(model.NextVar(index))
    return tour


def main() -> None:
    request = json.load(sys.stdin)
    json.dump({"tour": solve(request["costs"], request["start"], request["seconds"])}, sys.stdout)


if __name__ == "__main__":
    main()
