package dev.damper.spark;

import java.lang.reflect.Field;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;

/** The backend's private fields. They are found by type, since Scala's compiler names them. */
final class Fields {
  private Fields() {}

  static <T> T get(CoarseGrainedSchedulerBackend backend, Class<T> type) {
    try {
      return type.cast(find(type).get(backend));
    } catch (ReflectiveOperationException e) {
      throw unsupportedSpark(e);
    }
  }

  static <T> void set(CoarseGrainedSchedulerBackend backend, Class<T> type, T value) {
    try {
      find(type).set(backend, value);
    } catch (ReflectiveOperationException e) {
      throw unsupportedSpark(e);
    }
  }

  private static Field find(Class<?> type) throws NoSuchFieldException {
    for (Field field : CoarseGrainedSchedulerBackend.class.getDeclaredFields()) {
      if (field.getType() == type) {
        field.setAccessible(true);
        return field;
      }
    }
    throw new NoSuchFieldException("the backend's " + type.getSimpleName());
  }

  private static DamperException unsupportedSpark(ReflectiveOperationException cause) {
    return new DamperException("the connector does not fit this version of Spark: " + cause);
  }
}
