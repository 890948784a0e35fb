-- For wrk: counts the answers that a script has checked, and ends with a line of JSON.
local threads = {}

checked, wrong = 0, 0

function setup(thread)
  threads[#threads + 1] = thread
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "seconds": %f, "p99_ms": %f, "checked": %d, "wrong": %d, "errors": %d}',
    summary.requests, summary.duration / 1e6, latency:percentile(99) / 1e3,
    threads[1]:get("checked"), threads[1]:get("wrong"),
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end

return function(is_right, body)
  checked = checked + 1
  if is_right then return end
  wrong = wrong + 1
  if wrong == 1 then print("wrong answer: " .. body) end
end
