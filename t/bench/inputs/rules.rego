# Four rules. rules.lua has the same ones.
package damper

rejection := "every app needs a team label" if {
	not input.labels.team
} else := "GPUs are for queue ml" if {
	input.profiles["0"].resources.gpu > 0
	input.queue != "ml"
}

limit := {"cap": 8, "reason": "ad-hoc work stays small"} if {
	input.queue == "adhoc"
} else := {"cap": 20, "reason": "spot price is high"} if {
	data.facts.spot_price > 0.40
} else := {"cap": 100000, "reason": ""}

decision := {"name": input.name, "state": "rejected", "reason": rejection, "target": 0} if {
	rejection
} else := {
	"name": input.name,
	"state": "running",
	"reason": limit.reason,
	"target": min([input.demand.executors["0"], limit.cap]),
}
