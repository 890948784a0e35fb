package dev.damper.spark;

/** The application cannot run under Damper, for a reason that trying again will not mend. */
public final class DamperException extends RuntimeException {
  private static final long serialVersionUID = 1;

  DamperException(String message) {
    super(message);
  }
}
