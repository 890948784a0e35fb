-- For wrk: asks for decisions on five apps in turn. Arguments: "damper" or "opa", and the token.
local check = require("report")

local cases = {
  { name = "plain", queue = "etl", team = "data", gpu = 0, ask = 10, state = "running", target = 10 },
  { name = "no-team", queue = "etl", gpu = 0, ask = 10, state = "rejected", target = 0 },
  { name = "stray-gpu", queue = "etl", team = "data", gpu = 1, ask = 10, state = "rejected", target = 0 },
  { name = "ad-hoc", queue = "adhoc", team = "data", gpu = 0, ask = 99, state = "running", target = 8 },
  { name = "costly", queue = "ml", team = "ml", gpu = 1, ask = 99, state = "running", target = 20 },
}
local requests, by_name, turn = {}, {}, 0

local function registration(case)
  return string.format(
    '{"name": "%s", "queue": "%s", "labels": {%s}, "profiles": {"0": {"resources": '
      .. '{"cpu": 4, "memory": "8Gi", "gpu": %d}}}, "demand": {"source": "inferred", "executors": {"0": %d}}}',
    case.name, case.queue, case.team and '"team": "' .. case.team .. '"' or "", case.gpu, case.ask)
end

function init(arguments)
  local headers = { Authorization = "Bearer " .. arguments[2], ["Content-Type"] = "application/json" }
  local path = arguments[1] == "opa" and "/v0/data/damper/decision" or "/v1/evaluate"
  for i, case in ipairs(cases) do
    requests[i], by_name[case.name] = wrk.format("POST", path, headers, registration(case)), case
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function response(status, _, body)
  local case = by_name[body:match('"name":"(.-)"')]
  check(status == 200 and case and body:match('"state":"(.-)"') == case.state
    and tonumber(body:match('"target":(%d+)')) == case.target, body)
end
