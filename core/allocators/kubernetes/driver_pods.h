/* Notices when a driver's pod ends. One watch serves all the drivers of a namespace; it only raises
 * suspicion, and a direct read of the pod confirms it. */
#pragma once

#include "allocators/kubernetes/fleet.h"

/* Follows the app's driver, if it names one, until the app has ended. Repeatable. */
void driver_pods_follow(struct fleet *fleet, const struct app *app);

void driver_pods_clear(struct fleet *fleet);
