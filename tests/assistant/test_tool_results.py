import json

import pytest

from neural_assistant.data.tool_results import parse_outcome

SUCCESSES = [
    {"errors": [], "reference": "A1"},
    {"isError": False, "content": [{"type": "text", "text": "Booked."}]},
    {"name": "Mug", "dishwasher_safe": False},
    {"name": "Mug", "error_rate": 0.1},
    {"name": "Inn", "details": "No parking", "type": "full"},
    {"mean": 3, "standard_error": 0.2},
    {"code": 0, "data": {"seat": 4}},
    {"success": True, "confirmed": False},
    {"result": {"order": 7, "status": "shipped"}},
    {"message": "Order refunded successfully"},
    [{"seat": 1, "reserved": False}, {"seat": 2, "reserved": True}],
    [{"id": 1, "text": "No parking"}],
    ["Mug", "Cup"],
    [],
    "Done",
    "Booking confirmed, no. 12",
    "[{'name': 'Mug'}]",
    True,
    12,
]
FAILURES = [
    {"errors": [{"message": "No seats"}]},
    {"isError": True},
    {"is_error": "true"},
    {"errorMessage": "Task timed out"},
    {"reserved": False},
    {"reserved": False, "next_slot": "20:00"},
    {"ok": True, "booking_confirmed": False},
    {"status": "ok", "result": {"booked": False}},
    {"statusCode": 200, "body": '{"errors": ["No seats"]}'},
    {"status_code": 503},
    {"errors": [{}]},
    {"booking_error": "No seats"},
    {"booking_status": "failed"},
    {"booking": {"reserved": False}},
    {"code": "ERR_NO_SEATS", "message": "Try later"},
    "E404",
    {"fully_booked": True},
    {"refunded": False, "order": 12},
    {"sent": False, "reason": "late"},
    {"declined": True, "amount": 5},
    {"detail": "Not Found"},
    {"result": "failure"},
    {"content": [{"type": "text", "text": "Sorry, we are fully booked."}]},
    [{"error": "No seats"}],
    [{"reserved": False}],
    ["Error: no seats"],
    [{"type": "text", "text": '{"success": false}'}],
    "ValueError: day",
    "[ERROR] 17",
    "The table couldn't be booked.",
    "Fully booked",
    "Already reserved",
    "{'success': False}",
    False,
]
INCONCLUSIVE = [
    {"reference": None},
    {"state": "pending", "id": 3},
    {"message": "Try Friday"},
    "Only 2 seats left",
    "It will be confirmed tomorrow",
    "",
    None,
    404,
    -1,
]


@pytest.mark.parametrize(
    ("results", "expected"), [(SUCCESSES, True), (FAILURES, False), (INCONCLUSIVE, None)]
)
def test_success_requires_an_explicit_statement_or_plain_data(results, expected):
    for result in results:
        for content in (result, json.dumps(result)):
            outcome = parse_outcome({"content": content}, "refund_order")
            assert (outcome and outcome.succeeded) is expected, content


@pytest.mark.parametrize("metadata", [{"is_error": True}, {"status": "error"}])
def test_an_error_flag_on_the_message_overrides_its_content(metadata):
    assert not parse_outcome({"content": '{"seat": 4}', **metadata}, "book").succeeded
