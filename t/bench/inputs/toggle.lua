-- For wrk: drops each app's demand to nothing and brings it back. Arguments: the token, and the apps.
local check = require("report")
local headers, apps
local sent = 0

function init(arguments)
  headers, apps = { Authorization = "Bearer " .. arguments[1] }, { unpack(arguments, 2) }
end

function request()
  local app, count = apps[math.floor(sent / 2) % #apps + 1], sent % 2 * 50
  sent = sent + 1
  local body = '{"source": "inferred", "executors": {"0": ' .. count .. "}}"
  return wrk.format("PUT", "/v1/apps/" .. app .. "/demand", headers, body)
end

function response(status, _, body)
  local target, granted = body:match('"target":(%d+),"granted":(%d+)')
  check(status == 200 and target and (target == "0" or tonumber(granted) < tonumber(target)), body)
end
