-- For wrk: checks the answers of /healthz, which is the least that a request can cost.
local check = require("report")

function response(status, _, body)
  check(status == 200, body)
end
