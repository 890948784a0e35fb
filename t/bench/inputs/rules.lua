-- Four rules. rules.rego has the same ones.
local policy = {}

function policy.admit(app)
  if not app.labels.team then return { reject = "every app needs a team label" } end
  if app.profiles["0"].resources.gpu > 0 and app.queue ~= "ml" then
    return { reject = "GPUs are for queue ml" }
  end
end

function policy.scale(app, _, ctx)
  if app.queue == "adhoc" then return { cap = 8, reason = "ad-hoc work stays small" } end
  if ctx.facts.spot_price > 0.40 then return { cap = 20, reason = "spot price is high" } end
end

return policy
