-- Rejects executors of over 8 cores, has those of over 4 wait for a fact, and sends GPUs to their own queue.
---@type damper.Policy
local policy = {}

function policy.admit(app, ctx)
  local answer = { queue = ctx.facts.emptiest_queue }
  for id, profile in pairs(app.profiles) do
    if profile.resources.cpu > 8 then return { reject = ("profile %s has over 8 cores"):format(id) } end
    if profile.resources.cpu > 4 and not ctx.facts.night then answer.wait = "large executors run at night" end
    if profile.resources.gpu > 0 then answer.queue = "gpu" end
  end
  return answer
end

return policy
