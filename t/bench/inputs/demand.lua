-- For wrk: sets the demand of random apps. Arguments: the token, and the number of apps.
local check = require("report")
local headers, apps

function init(arguments)
  headers, apps = { Authorization = "Bearer " .. arguments[1] }, tonumber(arguments[2])
  math.randomseed(os.time())
end

function request()
  local body = '{"source": "inferred", "executors": {"0": ' .. math.random(0, 20) .. "}}"
  return wrk.format("PUT", "/v1/apps/a" .. math.random(0, apps - 1) .. "/demand", headers, body)
end

function response(status, _, body)
  local inferred, target, granted = body:match('"inferred":(%d+).-"target":(%d+),"granted":(%d+)')
  check(status == 200 and inferred and inferred == target and tonumber(granted) <= tonumber(target), body)
end
