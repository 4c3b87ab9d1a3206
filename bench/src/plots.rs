//! SVG plots: a figure against the pool size, and latency over time.

use std::error::Error;
use std::path::Path;

use plotters::prelude::*;

use crate::results::{Section, Side, pool_name};
use crate::samples::round;

type Drawn = Result<(), Box<dyn Error>>;

const FONT: (&str, u32) = ("sans-serif", 16);

fn colour(side: Side) -> RGBColor {
    match side {
        Side::Stock => RGBColor(213, 94, 0),
        Side::Lazy => RGBColor(0, 114, 178),
        Side::Other => RGBColor(110, 110, 110),
    }
}

pub fn draw(section: &Section, directory: &Path) -> Drawn {
    for (number, case) in (1..).zip(section.cases()) {
        if section.pools(case).len() > 1 {
            let path = directory.join(format!("{}-{number}.svg", section.name));
            against_pool_size(section, case, &path)?;
        }
    }
    if !section.timelines.is_empty() {
        over_time(section, &directory.join(format!("{}.svg", section.name)))?;
    }
    Ok(())
}

/// Medians as a line, with a bar from the least to the most.
fn against_pool_size(section: &Section, case: &str, path: &Path) -> Drawn {
    let pools = section.pools(case);
    let figures = || section.figures.iter().filter(|figure| figure.case == case);
    let top =
        figures().map(|figure| figure.samples.percentile(100.0)).fold(f64::MIN_POSITIVE, f64::max);
    let place =
        |pool| pools.iter().position(|&other| other == pool).map(SegmentValue::CenterOf).unwrap();

    let canvas = SVGBackend::new(path, (760, 380)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = (ChartBuilder::on(&canvas).caption(case, ("sans-serif", 20)).margin(12))
        .x_label_area_size(48)
        .y_label_area_size(56)
        .build_cartesian_2d((0..pools.len() - 1).into_segmented(), 0.0..top * 1.3)?;
    let pool_label = |value: &SegmentValue<usize>| match value {
        SegmentValue::CenterOf(index) => {
            pools.get(*index).map_or(String::new(), |&pool| pool_name(pool))
        }
        _ => String::new(),
    };
    (chart.configure_mesh().disable_x_mesh().light_line_style(TRANSPARENT).label_style(FONT))
        .x_desc("shared_buffers")
        .x_label_formatter(&pool_label)
        .y_labels(6)
        .y_label_formatter(&|&value| round(value))
        .draw()?;
    for side in Side::BOTH {
        let mut figures: Vec<_> = figures().filter(|figure| figure.side == side).collect();
        figures.sort_by_key(|figure| figure.pool_mb);
        if figures.is_empty() {
            continue;
        }
        let line = colour(side).stroke_width(3);
        (chart.draw_series(LineSeries::new(
            figures.iter().map(|figure| (place(figure.pool_mb), figure.samples.median())),
            line,
        ))?)
        .label(side.name())
        .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], line));
        chart.draw_series(figures.iter().map(|figure| {
            let (least, most) = figure.samples.spread();
            let (place, median) = (place(figure.pool_mb), figure.samples.median());
            ErrorBar::new_vertical(place, least, median, most, colour(side).filled(), 8)
        }))?;
    }
    (chart.configure_series_labels().position(SeriesLabelPosition::UpperRight))
        .label_font(FONT)
        .background_style(WHITE)
        .draw()?;
    Ok(canvas.present()?)
}

/// A panel for each side, on one scale, with a line at each drop.
fn over_time(section: &Section, path: &Path) -> Drawn {
    let points = || section.timelines.iter().flat_map(|timeline| &timeline.latencies);
    let (end, top) = points()
        .fold((1.0f64, 10.0f64), |(end, top), &(at, latency)| (end.max(at), top.max(latency)));
    let mut timelines: Vec<_> = section.timelines.iter().collect();
    timelines.sort_by_key(|timeline| timeline.side as u8);

    let canvas = SVGBackend::new(path, (760, 200 * timelines.len() as u32)).into_drawing_area();
    canvas.fill(&WHITE)?;
    for (panel, timeline) in canvas.split_evenly((timelines.len(), 1)).iter().zip(timelines) {
        let name = if timeline.side == Side::Other { "no drops" } else { timeline.side.name() };
        let mut chart =
            (ChartBuilder::on(panel).margin(16).x_label_area_size(40).y_label_area_size(64))
                .caption(format!("{name}: worst latency in each 50 ms"), FONT)
                .build_cartesian_2d(0.0..end, (0.1..top * 1.5).log_scale())?;
        (chart.configure_mesh().disable_x_mesh().light_line_style(TRANSPARENT).label_style(FONT))
            .x_desc("seconds; a black line marks a drop")
            .y_desc("ms")
            .draw()?;
        chart.draw_series(
            timeline.drops.iter().map(|&at| PathElement::new([(at, 0.1), (at, top * 1.5)], BLACK)),
        )?;
        chart.draw_series(LineSeries::new(
            timeline.latencies.iter().copied(),
            colour(timeline.side).stroke_width(2),
        ))?;
    }
    Ok(canvas.present()?)
}
