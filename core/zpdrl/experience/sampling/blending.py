"""The mixture that a lesson draws from: its teacher's rows, and then its student's."""

from zpdrl.errors import FailedPreconditionError
from zpdrl.experience.sampling.mixture import Component, Mixture
from zpdrl.experience.sampling.picking import StudentRows, TeacherRows
from zpdrl.experience.schema.layout import Layout
from zpdrl.v1.resources_pb2 import LessonSettings

# Their numbers as sources.
STUDENT, TEACHER = 0, 1


def blend(
    layout: Layout, settings: LessonSettings, share: float, teacher: TeacherRows | None, student: StudentRows | None
) -> Mixture:
    """The teacher has its `share`, or every row until the student has a complete one."""
    share = share if student and student.count else 1.0
    if share and not teacher:
        raise FailedPreconditionError(
            "There is nothing to sample: the lesson has no teacher, and the student has no complete row. "
            f"Take at least n_step ({settings.n_step}) steps first."
        )
    return Mixture(layout, settings, [Component(TEACHER, share, teacher), Component(STUDENT, 1 - share, student)])
