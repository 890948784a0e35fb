-- For wrk: asks for /healthz, the least that a request can cost.
local check = require("report")

wrk.path = "/healthz"

function response(status, _, body)
  check(status == 200, body)
end
